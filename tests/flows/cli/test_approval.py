"""A job with manual approval and segments, from its first run to a changed threshold."""

import getpass
import html
import json
import shutil
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest

from fewshift.registry.state import read_model_state
from fewshift.registry.versions import load_version

KEYS = {
    "source": "source.csv",
    "id": "id",
    "ignore": ["site"],
    "segments": ["Site"],
    "decision": {"costs": {"missed": 10, "false_alarm": 1}},
    "promotion": {"approval": "manual", "rule": "fresh"},
}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, prefect, empty_workspace, desk_at):
    desk = desk_at(
        shutil.copytree(empty_workspace, tmp_path_factory.mktemp("signed") / "workspace")
    )
    rows = desk.table(240).assign(site=["<b>north</b>", "south"] * 120)
    rows[["a", "b"]] += 2 * np.random.default_rng(5).normal(size=(240, 2))
    desk.save(rows, "source.csv")
    text = desk.run("train", desk.job(**KEYS)).stdout
    run_id = read_model_state(desk.store, "m").versions[1].run_id
    summary = json.loads(next(desk.root.rglob(f"{run_id}/**/summary.json")).read_text())
    return desk, text, summary


@pytest.fixture
def waiting(tmp_path, first_run, desk_at):
    return desk_at(shutil.copytree(first_run[0].root, tmp_path / "copy"))


def page(path):
    return html.unescape(Path(path).read_text())


def test_the_first_version_waits_until_a_person_approves_it(first_run, waiting):
    _, text, summary = first_run
    found = [summary[key] for key in ("outcome", "awaiting_approval", "champion")]
    assert found == ["held", True, None] and "Not approved yet" in page(summary["card"])
    assert len(text.strip().splitlines()) <= 11 and "fewshift promote m 1" in text
    assert "`fewshift promote m 1` approves it" in waiting.run("status", "m").stdout

    assert waiting.json("promote", "m", "--reason", "Read <it>.")["champion"] == 1
    card = Path(waiting.json("report", "m@champion")["card"]).read_text()
    assert f"Approved by {getpass.getuser()} on 20" in card and "Read &lt;it&gt;." in card
    assert "(ignored by the job)" in card and "<b>north" not in card
    kept = next(waiting.root.rglob(f"{summary['run_id']}/**/card.html")).read_text()
    assert kept == card and not waiting.json("status", "m")["awaiting_approval"]
    assert "No version of m waits" in waiting.json("promote", "m", status=2)["error"]


def test_one_score_and_one_recall_are_shown_everywhere(first_run):
    desk, text, summary = first_run
    score, run = summary["score"], desk.store.client.get_run(summary["run_id"]).data
    parts = [f"{score['value']:.3f} balanced accuracy for label = 'ill'", "80 of the rarest class"]
    shown = [text, page(summary["report"]), page(summary["card"]), desk.run("decide", "m").stdout]
    assert all(part in place for part in parts for place in (*shown[:3], run.tags["headline"]))
    assert all(f"{summary['decision']['recall']:.1%} recall" in place for place in shown)
    assert (run.metrics["score"], run.metrics["scored_rarest_rows"]) == (score["value"], 80)
    assert summary["decision"]["recall"] == pytest.approx(run.metrics["recall"])


def test_segments_are_in_the_json_mlflow_and_the_report(first_run):
    desk, _, summary = first_run
    north, south = summary["segments"]
    assert (north["value"], north["rows"], south["positive_rows"]) == ("<b>north</b>", 120, 40)
    mean = (north["recall"]["value"] + south["recall"]["value"]) / 2
    assert mean == pytest.approx(summary["metrics"]["recall"])
    metrics = desk.store.client.get_run(summary["run_id"]).data.metrics
    assert metrics["segment/Site/south/flag_rate"] == south["flag_rate"]["value"]
    assert f"{south['score']['value']:.3f}" in page(summary["report"]).partition('id="segments"')[2]


def test_a_threshold_gives_what_the_table_says_with_the_same_probabilities(waiting):
    waiting.run("promote", "m")
    line = waiting.json("decide", "m")["thresholds"][2]
    flags = ("--decision", f"threshold={line['threshold']}")
    assert waiting.json("decide", "m", *flags, "--dry-run")["version"] == 1
    made = waiting.json("decide", "m", *flags)
    assert (made["version"], made["derived_from"], made["awaiting_approval"]) == (2, 1, True)
    assert all(made["decision"][key] == line[key] for key in ("threshold", "recall", "precision"))
    assert made["score"]["value"] == made["metrics"]["balanced_accuracy"]
    assert "has that decision" in waiting.run("decide", "m/2", *flags).stdout

    store, rows = waiting.store, waiting.table(300, seed=7)
    old, new = (load_version(store, "m", n).model.predict(rows)[0] for n in (1, 2))
    np.testing.assert_array_equal(new.probabilities, old.probabilities)
    assert ((new.codes == 0) == (old.probabilities[:, 0] >= line["threshold"])).all()
    state = read_model_state(store, "m")
    parent, child = (store.client.get_run(state.versions[n].run_id) for n in (1, 2))
    assert (state.champion, state.versions[2].tags["fewshift.derived_from"]) == (1, "1")
    assert child.inputs.dataset_inputs == parent.inputs.dataset_inputs
    assert child.inputs.model_inputs[0].model_id == state.versions[1].tags["model_id"]
    link = unquote(waiting.json("status", "m")["compare"])
    assert f'runs=["{parent.info.run_id}","{child.info.run_id}"]' in link

    waiting.run("promote", "m", 2)
    summary = waiting.train("--force", **KEYS)
    assert f'"threshold": {line["threshold"]}' in " ".join(summary["warnings"])


def test_a_column_that_cannot_give_segments_stops_the_run_before_training(waiting):
    rows = pd.read_csv(waiting.root / "source.csv", dtype={"id": str})
    waiting.save(pd.concat([rows] * 5).assign(id=[f"c{n}" for n in range(1200)]), "source.csv")
    error = waiting.train(**KEYS | {"segments": ["id"]}, status=2)["error"]
    assert "segments names 'id', which has 1,200 values" in error
