"""The server as a process, on a real registry."""

import json
import socket
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pandas as pd
import psutil
import pytest

from fewshift.errors import InputError
from fewshift.scoring.versions import VersionFinder
from fewshift.tables.read import read_table
from fewshift_flows.serving.app import Follower

from ..processes import LIMIT, ending


def test_a_model_that_is_deleted_and_made_again_is_noticed(trained):
    follower, client = Follower(VersionFinder(trained.root, "m", 1)), trained.store.client
    follower.refresh()
    first, third = follower.loaded, client.get_model_version("m", "3")
    follower.refresh()
    assert follower.loaded is first

    client.delete_registered_model("m")
    with pytest.raises(InputError, match="No model is named"):
        follower.refresh()
    assert follower.loaded is first

    client.create_registered_model("m")
    client.create_model_version("m", third.source, third.run_id)
    follower.refresh()
    assert follower.loaded.version == 1
    assert (follower.loaded.model.profile.edges != first.model.profile.edges).any()


def test_the_server_follows_the_champion_and_logs_every_request(trained, until):
    rows, answered, done = trained.table(5, 9, drifted=True), [], threading.Event()
    trained.run("predict", "m", trained.save(rows, "in.csv"), "--out", trained.root / "out.jsonl")
    expected = list(map(json.loads, (trained.root / "out.jsonl").read_text().splitlines()))
    started = trained.start("serve", "m", "--port", 0, "--log", "served")
    with ending(started) as server, ExitStack() as cleanup:
        cleanup.callback(done.set)
        url, body = server.stdout.readline().split()[1], {"instances": rows.to_dict("records")}

        def ask():
            with httpx.Client(timeout=60) as http:
                while not done.wait(0.05):
                    answered.append(http.post(url, json=body).json())

        asking = threading.Thread(target=ask, daemon=True)
        asking.start()
        until(lambda: answered)
        trained.run("rollback", "m")
        until(lambda: answered[-1]["version"] == 1)
        trained.run("promote", "m", 2)
        until(lambda: answered[-1]["version"] == 2)
        assert asking.is_alive()
        done.set()
        asking.join(LIMIT)
    versions = [answer["version"] for answer in answered]
    assert answered[0]["predictions"] == expected and list(dict.fromkeys(versions)) == [3, 1, 2]
    assert read_table(trained.root / "served").frame["model_version"][::5].tolist() == versions


def test_work_stops_with_its_client_and_with_a_killed_server(trained, until, tmp_path):
    body = pd.concat([trained.table()] * 5000).to_csv(index=False).encode()
    head = b"POST /invocations?reasons=3 HTTP/1.1\r\nHost: here\r\nContent-Type: text/csv\r\n"
    assert trained.store  # opening it points the copy at its own files
    (scratch := tmp_path / "scratch").mkdir()
    with ending(trained.start("serve", "m", "--port", 0, env={"TMPDIR": str(scratch)})) as server:
        url = httpx.URL(server.stdout.readline().split()[1])

        def busy():
            """Send minutes of work, and return the connection and the process that has begun it."""
            connection = socket.create_connection((url.host, url.port))
            connection.sendall(head + b"Content-Length: %d\r\n\r\n" % len(body) + body)
            (child,) = until(psutil.Process(server.pid).children)
            until(lambda: child.cpu_times().user > 0.7)
            return SimpleNamespace(connection=connection, child=child)

        def ended(child):
            return not child.is_running() or child.status() == psutil.STATUS_ZOMBIE

        first = busy()
        first.connection.close()
        until(lambda: not first.child.is_running(), 20)
        assert 'status="499"} 1.0' in httpx.get(url.join("/metrics")).text
        second = busy()
        server.kill()
        with second.connection:
            until(lambda: ended(second.child), 60)
    assert not list(scratch.iterdir())
