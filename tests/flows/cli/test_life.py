"""`fewshift report` on workspaces that real runs wrote."""

import tarfile
from pathlib import Path

import pandas as pd
import pytest

RELEASED = Path(__file__).parents[2] / "released" / "0.1.0" / "workspace.tar.xz"


def test_the_series_are_what_the_champion_did_and_what_mlflow_holds(trained):
    life = trained.json("report", "m")
    first, unlabelled, labelled = life["checks"]
    assert [check["outcome"] for check in life["checks"]] == ["promoted", "held", "promoted"]
    assert [check["champion"] for check in life["checks"]] == [None, 1, 1]
    assert life["decisions"] == trained.json("status", "m")["history"]
    assert first["flag_rate"] is None and unlabelled["score"] is None

    out = trained.root / "out.csv"
    trained.run("predict", "m/1", trained.root / "target.csv", "--out", out)
    answers, truth = pd.read_csv(out), pd.read_csv(trained.root / "labels.csv")["label"]
    for check in (unlabelled, labelled):
        assert check["positive"] == "ill"
        assert check["flag_rate"] == pytest.approx((answers["prediction"] == "ill").mean())
        assert check["mean_probability"] == pytest.approx(answers["probability_ill"].mean())
    recalls = (answers["prediction"] == truth).groupby(truth).mean()
    assert labelled["score"] == pytest.approx(recalls.mean())
    assert (labelled["chance"], labelled["scored_rows"]) == (0.5, 90)
    assert labelled["labelled_rate"] == pytest.approx(1 / 3)

    columns = {column["name"]: column for column in labelled["columns"][:2]}
    assert set(columns) == {"a", "b"} and columns["a"]["state"] != "stable"
    metrics = trained.store.client.get_run(labelled["run_id"]).data.metrics
    assert metrics["champion_flag_rate"] == labelled["flag_rate"]
    assert metrics["shift/a"] == columns["a"]["distance"] > 0.9
    assert "Version 3 has been the champion" in Path(life["report"]).read_text()


def test_rollbacks_and_failed_runs_are_on_the_page(trained):
    trained.run("rollback", "m", "--reason", "Too many calls.")
    text = trained.run("status", "m").stdout
    assert "champion 1 (pinned)" in text and "for version 1, on 90 rows" in text
    trained.train(source="absent.csv", status=2)
    out = trained.root / "pages" / "m.html"
    assert "4 runs and 4 decisions" in trained.run("report", "m", "--out", out).stdout
    page = out.read_text()
    assert "3 → 1" in page and "Too many calls." in page and "fewshift unpin m" in page
    assert "absent.csv" in page.partition('id="failures"')[2]
    assert not trained.json("unpin", "m")["pinned"]


def test_a_replaced_versions_card_has_its_own_approval(trained):
    trained.run("promote", "m", 2, "--reason", "For the successor.")
    card = Path(trained.json("report", "m/3")["card"]).read_text()
    assert "Promoted automatically" in card and "For the successor" not in card
    assert "Replaced by version 2" in card


def test_pruning_takes_nothing_from_the_life(trained):
    before = trained.json("report", "m")
    for _ in range(2):
        trained.run("prune", "m", "--keep", 1)
        assert trained.json("report", "m") == before
    assert len(trained.json("status", "m")["versions"]) < 3

    store = trained.store
    (run,) = store.client.search_runs([store.experiment_id("m")], "run_name = 'life'")
    series = store.client.get_metric_history(run.info.run_id, "champion_flag_rate")
    rates = [check["flag_rate"] for check in before["checks"][1:]]
    assert [(point.step, point.value) for point in series] == list(enumerate(rates, 1))


def test_a_workspace_of_the_first_release_shows_what_it_recorded(bare_desk):
    with tarfile.open(RELEASED) as archive:
        archive.extractall(bare_desk.root, filter="data")
    life = bare_desk.json("report", "kept")
    check = life["checks"][-1]
    stored = bare_desk.store.client.get_run(check["run_id"]).data.metrics
    assert (life["champion"], len(life["decisions"]), check["champion"]) == (2, 2, 1)
    assert (check["score"], check["shift"]) == (stored["champion_score"], stored["shift"])
    assert (check["metric"], check["flag_rate"]) == ("balanced_accuracy", None)


def test_an_unknown_name_and_a_page_that_would_replace_a_table_are_refused(trained):
    assert "No model is named" in trained.run("report", "other", status=2).stderr
    table = trained.root / "source.csv"
    assert ".html" in trained.run("report", "m", "--out", table, status=2).stderr
