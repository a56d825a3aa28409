"""Tables at URLs, against servers on loopback."""

import logging
import re
import socket
import sys
import threading
import traceback
from functools import partial
from http.server import (
    BaseHTTPRequestHandler,
    HTTPServer,
    SimpleHTTPRequestHandler,
    ThreadingHTTPServer,
)

import fsspec
import pandas as pd
import pytest
import s3fs
from pandas.testing import assert_frame_equal

from fewshift.errors import InputError, UnavailableError
from fewshift.tables import storage as _storage
from fewshift.tables.read import read_table
from fewshift.tables.storage import file_stamp, list_files, move_file
from fewshift.tables.write import write_table

FRAME = pd.DataFrame({"a": [1.5, 2.5], "y": ["u", "v"]})


@pytest.mark.parametrize("suffix", ["csv.gz", "parquet"])
def test_what_is_written_to_a_bucket_reads_back(batches, s3, suffix, caplog):
    with caplog.at_level(logging.INFO):
        write_table(url := f"{s3}/out/t.{suffix}", [FRAME[:1], FRAME[1:]])
        table = read_table(url)
    assert_frame_equal(table.frame, FRAME)
    assert_frame_equal(pd.concat(batches(url)), FRAME)
    assert table.locate(0).endswith(f" of {url}")
    assert "dummy" not in caplog.text


def test_a_prefix_is_a_folder_that_shows_its_new_files(s3):
    assert list_files(f"{s3}/in/") == []
    write_table(f"{s3}/in/region=north/batch10.csv", FRAME)
    assert len(list_files(f"{s3}/in")) == 1
    other_client = s3fs.S3FileSystem(skip_instance_cache=True)
    for name in ("region=north/batch2.csv", "_temporary/batch3.csv", "manifest.json", "inner/"):
        other_client.pipe(f"{s3}/in/{name}", b"a,y\n0.5,w\n")
    files = [f"{s3}/in/region=north/batch{number}.csv" for number in (2, 10)]
    assert list_files(f"{s3}/in") == list_files(f"{s3}/in/") == files
    assert list_files(f"{s3}/in/r*/*.csv") == files
    assert read_table(f"{s3}/in").frame.iloc[0].tolist() == [0.5, "w", "north"]


def test_a_stamp_changes_with_the_file(s3, tmp_path):
    for folder in (s3, tmp_path):
        file = f"{folder}/in/t.csv"
        assert file_stamp(file) is None
        write_table(file, FRAME)
        before = file_stamp(file)
        assert (before.size, file_stamp(file), file_stamp(f"{folder}/in")) == (16, before, None)
        assert before.modified > 1e9
        write_table(file, FRAME[:1])
        assert file_stamp(file) != before
    before = file_stamp(f"{s3}/in/t.csv")
    write_table(f"{s3}/in/t.csv", FRAME[1:])
    assert file_stamp(f"{s3}/in/t.csv").etag != before.etag


def test_an_object_appears_whole_or_not_at_all(s3):
    def batches():
        yield FRAME[:1]
        raise InputError("a bad row")

    write_table(url := f"{s3}/t.csv", FRAME)
    with pytest.raises(InputError, match="a bad row"):
        write_table(url, batches())
    assert_frame_equal(read_table(s3).frame, FRAME)


def test_what_is_absent_is_named_and_not_tried_again(s3):
    for call in (
        partial(read_table, f"{s3}/t.csv"),
        partial(read_table, f"{s3}-other/in/"),
        partial(write_table, f"{s3}-other/t.csv", FRAME),
    ):
        with pytest.raises(InputError, match=f"{s3}.* does not exist") as caught:
            call()
        assert not isinstance(caught.value, UnavailableError)


def test_storage_that_is_down_may_be_tried_again(s3, monkeypatch):
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(UnavailableError, match="did not answer") as caught:
            read_table(f"{s3}/in/")
    assert "dummy" not in "".join(traceback.format_exception(caught.value))


def test_missing_credentials_are_named(s3, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(InputError, match="credentials in the environment"):
        read_table(f"{s3}/t.csv")


def test_a_missing_driver_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    monkeypatch.setitem(sys.modules, "gcsfs.core", None)
    assert "gs" not in fsspec.registry
    for call in (read_table, partial(write_table, batches=FRAME)):
        with pytest.raises(InputError, match=r"install fewshift\[gcs\]"):
            call("gs://bucket/t.csv")


@pytest.mark.usefixtures("s3")
@pytest.mark.parametrize(
    "url",
    ["s3://me:s3/cret@bucket/t.csv", "http://cret@127.0.0.1:0/", "http://127.0.0.1:0/t?key=cret"],
)
def test_a_url_with_a_secret_is_refused_and_not_repeated(url):
    with pytest.raises(InputError, match="credentials in the environment") as caught:
        read_table(url)
    assert "cret" not in str(caught.value)


def test_a_file_on_a_web_server(tmp_path):
    write_table(tmp_path / "t.parquet", FRAME)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    try:
        assert_frame_equal(read_table(f"{url}/t.parquet").frame, FRAME)
        with pytest.raises(InputError, match="does not exist"):
            read_table(f"{url}/other.csv")
    finally:
        server.shutdown()
        server.server_close()


@pytest.mark.slow
@pytest.mark.parametrize("form", ["az://{}", "abfss://{}@tester.dfs.core.windows.net"])
def test_azure_in_either_form_of_address(azure, form, monkeypatch):
    root = form.format(azure.removeprefix("az://"))
    assert list_files(f"{root}/in/") == []
    files = [f"{root}/in/site=north/{name}" for name in ("1.csv", "2.parquet")]
    for file in files:
        write_table(file, FRAME)
    assert list_files(f"{root}/in") == list_files(f"{root}/in/*/*") == files
    table = read_table(f"{root}/in/")
    assert table.frame.iloc[3].tolist() == [2.5, "v", "north"]
    assert table.locate(0) == f"line 2 of {files[0]}"
    before = file_stamp(files[0])
    write_table(files[0], FRAME[::-1])
    assert before.modified > 1e9
    assert file_stamp(files[0]).etag != before.etag
    with pytest.raises(InputError, match="does not exist") as caught:
        read_table(f"{root}/other.csv")
    assert not isinstance(caught.value, UnavailableError)

    # Azurite copies at once, where Azure may take minutes. So no copy may be asked for at all.
    monkeypatch.delattr("azure.storage.blob.aio.BlobClient.start_copy_from_url")
    move_file(files[1], moved := f"{root}/out/2.parquet")
    assert file_stamp(files[1]) is None and read_table(moved).frame.equals(FRAME)


@pytest.mark.slow
def test_a_wrong_azure_key_is_named_and_not_shown(azure, azurite, monkeypatch):
    wrong = re.sub("AccountKey=[^;]*", "AccountKey=d3Jvbmc=", azurite)
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", wrong)
    with pytest.raises(UnavailableError, match="credentials in the environment") as caught:
        read_table(f"{azure}/t.csv")
    assert "d3Jvbmc" not in "".join(traceback.format_exception(caught.value))


@pytest.fixture
def one_object(s3, monkeypatch):
    """A server that lets one object be read and refuses all else. It answers once `opened` is set."""
    opened = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            opened.wait()
            body = b"a,y\n1.5,u\n2.5,v\n"
            if not (allowed := self.path.endswith("/t.csv")):
                body = b"<Error><Code>AccessDenied</Code></Error>"
            self.send_response(200 if allowed else 403)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield f"{s3}/t.csv", opened
        opened.set()
        server.shutdown()


def test_one_object_is_read_without_the_right_to_list_its_bucket(one_object):
    url, opened = one_object
    opened.set()
    assert_frame_equal(read_table(url).frame, FRAME)
    with pytest.raises(UnavailableError, match="access was refused"):
        read_table(url.removesuffix("t.csv"))


def test_silent_storage_is_named_while_it_is_waited_for(one_object, monkeypatch):
    (url, opened), said = one_object, []
    monkeypatch.setattr(_storage, "_SILENT_SECONDS", 0.05)
    listener = logging.Handler()
    listener.emit = lambda record: (said.append(record.getMessage()), opened.set())
    monkeypatch.setattr(logging.getLogger("fewshift"), "handlers", [listener])
    assert len(read_table(url).frame) == 2
    assert said[0].startswith(f"No answer yet from {url}. Retrying to read it")
