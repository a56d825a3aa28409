"""The webhook's bodies, posted to a server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from fewshift.gate.policy import Verdict
from fewshift.jobs.job import Job
from fewshift.registry.promotion import deciding
from fewshift.registry.runs import Run
from fewshift_flows.tasks import webhook

TEXT = "The column '<!channel> & <users/all> [a](b)' broke."


@pytest.fixture
def hook(monkeypatch):
    """Answers with ``statuses`` in turn, and then with 200."""
    hook = SimpleNamespace(bodies=[], sizes=[], statuses=[], warnings=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.headers["Content-Type"] == "application/json"
            hook.sizes.append(int(self.headers["Content-Length"]))
            hook.bodies.append(json.loads(self.rfile.read(hook.sizes[-1])))
            self.send_response(hook.statuses.pop(0) if hook.statuses else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    monkeypatch.setattr(webhook, "_DELAYS", (0, 0, 0))
    monkeypatch.setattr(
        webhook._log, "warning", lambda text, *rest: hook.warnings.append(text % rest)
    )
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/s3cret"
        hook.job = lambda **keys: Job(name="m", label="y", source="x.csv", webhook=url, **keys)
        yield hook
        server.shutdown()


def test_the_default_body_has_the_details_beside_an_escaped_text(hook):
    webhook.notify(hook.job(), "held", "a <b> & c", {"version": 2})
    text = "fewshift m: a &lt;b&gt; &amp; c"
    assert hook.bodies == [{"version": 2, "name": "m", "event": "held", "text": text}]


def test_slack_gets_escaped_text_without_formatting(hook):
    webhook.notify(hook.job(webhook_format="slack"), "degraded", TEXT, {"version": 2})
    text = "fewshift m: The column '&lt;!channel&gt; &amp; &lt;users/all&gt; [a](b)' broke."
    assert hook.bodies == [{"text": text, "mrkdwn": False}]


def test_google_chat_gets_no_unknown_field_and_no_mention(hook):
    webhook.notify(hook.job(webhook_format="google-chat"), "degraded", TEXT, {"version": 2})
    text = "fewshift m: The column '＜!channel＞ & ＜users/all＞ [a](b)' broke."
    assert hook.bodies == [{"text": text}]


def test_teams_gets_an_adaptive_card_of_plain_text(hook):
    webhook.notify(hook.job(webhook_format="teams"), "degraded", TEXT, {"version": 2})
    (body,) = hook.bodies
    (attachment,) = body["attachments"]
    assert body["type"] == "message"
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert attachment["content"]["type"] == "AdaptiveCard"
    assert attachment["content"]["body"] == [
        {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": f"fewshift m: {TEXT}"}]}
    ]


@pytest.mark.parametrize("service", ["slack", "teams", "google-chat"])
def test_a_long_message_is_cut_to_what_the_services_take(hook, service):
    webhook.notify(hook.job(webhook_format=service), "failed", "𝄞" * 50_000, {})
    assert hook.sizes[0] < 28_000 and "𝄞…" in str(hook.bodies[0])


def test_a_file_name_that_is_not_unicode_does_not_cost_the_message(hook):
    webhook.notify(hook.job(), "failed", "Cannot read \udce9.csv", {"reason": "\udce9.csv"})
    assert hook.bodies[0]["text"] == "fewshift m: Cannot read ?.csv"


def test_a_busy_service_is_tried_again_and_a_refusal_names_the_key(hook):
    hook.statuses += [429, 503, 200, 400]
    webhook.notify(hook.job(), "held", "text", {})
    assert (len(hook.bodies), hook.warnings) == (3, [])
    webhook.notify(hook.job(), "held", "text", {})
    (warning,) = hook.warnings
    assert len(hook.bodies) == 4 and "webhook_format" in warning and "s3cret" not in warning


def test_a_secret_reaches_no_part_of_the_body(hook):
    address = "postgresql://ann:hunter2@db/x"
    webhook.notify(hook.job(), "failed", address, {"evidence": {"notes": [address]}})
    assert "hunter2" not in str(hook.bodies) and "db/x" in hook.bodies[0]["text"]


def test_each_change_of_champion_is_announced_once_and_in_order(hook, trained):
    store, job = trained.store, hook.job()
    run = Run(store, store.experiment_id("m"), "abc")
    with deciding(store, "m") as session:  # as runs that were cut off leave them
        session.send_back(1, Verdict(False, "It is worse.", {"risk": float("nan")}))
        session.apply(2, Verdict(False, "It is no better."))
        session.apply(3, Verdict(True, "It is better."))
    hook.statuses += [200, 503, 503, 503]
    for _ in range(3):
        webhook.announce_rulings(job, run)
    undone, *lost, promoted = hook.bodies
    assert lost == [promoted] * 3
    assert (promoted["event"], promoted["champion"], promoted["ruling"]) == ("promoted", 3, 6)
    assert (undone["event"], undone["previous"], undone["champion"]) == ("rolled_back", 3, 1)
    assert undone["text"].startswith("fewshift m: Version 3 was rolled back; version 1 is the")
    assert (undone["run_id"], undone["evidence"]) == ("abc", {"risk": None})


def test_a_run_tells_what_it_missed_and_that_its_version_waits(hook, trained):
    trained.run("promote", "m", 1)
    keys = {"source": "source.csv", "target": "target.csv", "labels": "labels.csv", "id": "id"}
    trained.train(**keys, webhook=hook.job().webhook, promotion={"approval": "manual"})
    assert [body["event"] for body in hook.bodies] == ["promoted", "held", "degraded"]
    assert hook.bodies[1]["awaiting_approval"]
    assert "`fewshift promote m 4` approves it" in hook.bodies[1]["text"]
