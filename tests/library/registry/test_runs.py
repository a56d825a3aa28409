"""What runs and versions keep, and that it is read back from the store that is open."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from fewshift.errors import InputError
from fewshift.findings import Finding, as_json
from fewshift.registry.runs import (
    SERVED,
    SUMMARY,
    Run,
    last_findings,
    last_record,
    parent_run,
    read_json,
)
from fewshift.registry.state import find_version
from fewshift.registry.store import local_path, open_store
from fewshift.report.status import status_of

PREDICT_FROM_THE_ARCHIVE = """
import sys
data = sys.argv[1]
sys.path.insert(0, data + "/library.zip")
import pandas as pd
from fewshift.pyfunc import load
print(len(load(data).predict(pd.read_csv(sys.argv[2]).head(3))))
assert all("library.zip" in m.__file__ for name, m in sys.modules.items() if name[:8] == "fewshift")
"""


def test_a_copied_workspace_has_its_own_files_even_in_the_same_process(store, workspace):
    with parent_run(store, "m", "first") as run:
        run.log_json("file.json", {"score": float("nan")})
    copy = open_store(shutil.copytree(workspace, workspace.parent / "copy"))
    Run.of(copy, run.id).log_json("file.json", {"score": 1})
    assert [read_json(s, run.id, "file.json")["score"] for s in (store, copy)] == [None, 1]


def test_findings_come_back_without_secrets_and_outlast_a_run_that_failed(store):
    outage = Finding("outage_gaps", "Column 'a' is empty.", "alert", ("a",), rows=9)
    wide = Finding("wide", "At https://ann:pw@host/. " * 900, "alert", ("name" * 50,) * 50)
    with parent_run(store, "m", "run") as run:
        run.log(tags={"reason": "It is held."})
        run.log_json(SUMMARY, as_json([outage, wide]))
    with pytest.raises(KeyError), parent_run(store, "m", "failing"):
        raise KeyError
    first, second = last_findings(store, "m")
    assert first == outage
    assert second.code == "wide" and "pw" not in second.text


def test_what_earlier_releases_stored_as_sentences_comes_back_as_findings(store):
    with parent_run(store, "m", "run") as run:
        run.log(tags={"reason": "It is held."})
    assert last_findings(store, "m") == ()
    run.log_json(SUMMARY, {"notes": ["Three."], "warnings": [], "alerts": []})
    assert [(f.severity, str(f)) for f in last_findings(store, "m")] == [("note", "Three.")]


def test_status_keeps_an_alert_until_its_version_or_its_cause_is_gone(store, add_version):
    def tell(experiment, *findings, scored=0):
        with parent_run(store, experiment, "run") as run:
            run.log(metrics={"scored": scored}, tags={"reason": "", "alerts": "", "outcome": ""})
            run.log_json(SUMMARY, as_json(findings))
        return [(f["code"], f["text"]) for f in status_of(store, "m")["findings"]]

    empty = Finding("outage_gaps", "Empty.", "alert", ("a",), version=add_version(store))
    joined, again = Finding("old_labels", "Misjoined.", "alert"), replace(empty, text="Still.")
    both, scoring = [("outage_gaps", "Empty."), ("old_labels", "Misjoined.")], "m scoring"
    assert tell("m", empty, joined) == both
    assert tell(scoring, again, scored=500) == both
    assert tell(scoring, scored=3) == both  # too few rows to show an outage
    assert tell(scoring, scored=500) == both[1:]
    tell(scoring, again, scored=500)
    add_version(store)
    assert status_of(store, "m")["alerts"] == ["Misjoined."]
    assert tell("m") == []
    for experiment in ("m", scoring):
        with pytest.raises(InputError), parent_run(store, experiment, "failing"):
            raise InputError("The database is down.")
    (failed,) = status_of(store, "m")["alerts"]
    assert "scoring" in failed and "The database is down." in failed


def test_a_later_releases_record_is_passed_over(store):
    with parent_run(store, "m", "run") as run:
        run.log_text(SERVED, json.dumps({"format": 99}))
        run.log(tags={SERVED: 99})
    assert last_record(store, "m", SERVED) is None


@pytest.mark.slow
def test_the_source_that_travels_with_a_version_is_enough_to_predict(store, add_version, rows):
    add_version(store)
    data = local_path(find_version(store, "m", 1).source) / "data" / "fewshift"
    command = [sys.executable, "-c", PREDICT_FROM_THE_ARCHIVE, str(data), str(rows)]
    assert subprocess.check_output(command, text=True, timeout=300) == "3\n"
