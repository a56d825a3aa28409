from pathlib import Path

import mlflow.sklearn
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression


@pytest.fixture
def rows(trained):
    rows = trained.table(150, seed=9, drifted=True, first_id=5000)
    return rows.assign(site=["<b>north</b>", "south"] * 75, worth=np.arange(150) % 4)


def evaluate(desk, frame, *arguments, models=("m",), status=0):
    return desk.json("evaluate", *models, desk.save(frame, "new.csv"), *arguments, status=status)


def warned(said):
    return [(f["code"], f["rows"]) for f in said["findings"] if f["severity"] == "warning"]


def test_scores_are_those_of_the_predictions(trained, rows):
    said = evaluate(trained, rows, "--weight", "worth")
    trained.run("predict", "m", trained.root / "new.csv", "--out", trained.root / "out.csv")
    out, ill = pd.read_csv(trained.root / "out.csv"), rows.label == "ill"
    scores = said["overall"]["results"][0]["scores"]
    assert (said["positive"], said["weights"], said["warnings"]) == ("ill", ["worth"], [])
    for name, score, answers in (
        ("f1", metrics.f1_score, out.prediction == "ill"),
        ("log_loss", metrics.log_loss, out.probability_ill),
    ):
        expected = score(ill, answers, sample_weight=rows.worth)
        assert scores[name]["value"] == pytest.approx(expected, abs=1e-4)
    assert len(scores) == 9
    assert all(score["low"] <= score["value"] <= score["high"] for score in scores.values())


def test_versions_are_compared_overall_and_by_segment(trained, rows):
    page = trained.root / "page.html"
    flags = ("--by", "Site", "--out", page)
    said = evaluate(trained, rows, *flags, models=("m/1", "m@champion"))
    assert [version["version"] for version in said["versions"]] == [1, 3]
    assert [(part["name"], part["rows"]) for part in said["segments"]] == [
        ("<b>north</b>", 75),
        ("south", 75),
    ]
    for part in (said["overall"], *said["segments"]):
        assert part["results"][1]["differences"]["balanced_accuracy"]["verdict"] == "better"
    halves = [part["results"][1]["confusion"] for part in said["segments"]]
    assert np.sum(halves, axis=0).tolist() == said["overall"]["results"][1]["confusion"]
    assert "&lt;b&gt;north" in page.read_text()
    assert "<b>north" not in page.read_text()
    text = trained.run("evaluate", "m/1", "m", trained.root / "new.csv", *flags).stdout
    assert text.startswith("m/3 is better than m/1 in balanced accuracy: +")


def test_several_columns_give_segments_and_one_of_many_values_is_pooled(trained, rows):
    rows["shop"] = [f"shop {n % 40}" if n < 40 else "shop 0" for n in range(150)]
    said = evaluate(trained, rows[:45], "--by", "site", "--by", "shop")
    assert [part["column"] for part in said["segments"]] == ["site"] * 2 + ["shop"] * 30
    assert said["by"] == "site" and warned(said)[-1][0] == "segments_pooled"


def test_a_foreign_model_gets_the_versions_decision_and_keeps_its_ranking(trained, rows):
    """It ranks well, but its probabilities are so low that by itself it flags no row."""
    features, folder = rows[list("abcde")], str(trained.root / "theirs")
    theirs = LogisticRegression().fit(features, rows.label)
    theirs.coef_, theirs.intercept_ = theirs.coef_ / 5, theirs.intercept_ / 5 + 3
    mlflow.sklearn.save_model(theirs, folder, pip_requirements=[])
    assert (theirs.predict(features) == "ill").mean() < 0.15
    said = evaluate(trained, rows, models=("m", folder))
    scores = said["overall"]["results"][1]["scores"]
    assert said["versions"][1] == {"name": folder, "version": None, "learned_rows": None}
    auc = metrics.roc_auc_score(rows.label == "ill", theirs.predict_proba(features)[:, 0])
    assert scores["roc_auc"]["value"] == pytest.approx(auc) and scores["recall"]["value"] > 0.8
    assert "--label" in evaluate(trained, rows, models=(folder,), status=2)["error"]
    alone = evaluate(trained, rows, "--label", "label", models=(folder,))
    assert alone["overall"]["results"][0]["scores"]["recall"]["value"] < 0.1


def test_rows_that_a_version_learned_from_are_named_or_left_out(trained, rows):
    source = trained.table()
    both = pd.concat([source[:40], rows])
    said = evaluate(trained, both)
    assert said["versions"][0]["learned_rows"] == 40
    assert warned(said) == [("learned_rows", 40)]
    assert evaluate(trained, both, "--unseen-only")["overall"] == evaluate(trained, rows)["overall"]
    assert "leaves none" in evaluate(trained, source, "--unseen-only", status=2)["error"]


def test_missing_and_new_labels_are_accounted_for(trained, rows):
    rows.loc[:4, "label"], rows.loc[5:7, "label"] = None, "cyst"
    said = evaluate(trained, rows)
    assert (said["overall"]["rows"], said["classes"]) == (145, ["ill", "well", "cyst"])
    confusion = np.array(said["overall"]["results"][0]["confusion"])
    assert (confusion[2].sum(), confusion[:, 2].sum()) == (3, 0)
    assert warned(said) == [("unlabelled_rows", 5), ("new_classes", 3), ("few_rows", None)]


def test_bad_input_is_named(trained, rows):
    for change, flags, message in [
        (lambda f: f.drop(columns="label"), (), "no column 'label'"),
        (lambda f: f.assign(label=None), (), "No row of"),
        (lambda f: f.assign(label=f.label + "."), (), "'ill.' is near 'ill'"),
        (lambda f: f.drop(columns="a"), (), "m/3 cannot score"),
        (lambda f: f.assign(worth=-f.worth), ("--weight", "worth"), "'-1' in line 3"),
        (lambda f: f, ("--by", "sight"), "no column 'sight'"),
        (lambda f: f, ("--by", "site", "--period", "month"), "needs dates"),
        (lambda f: f, ("--period", "month"), "needs --by"),
        (lambda f: f, ("--out", "page.csv"), ".html"),
        (lambda f: f, ("--positive", "sick"), "not one of the classes"),
    ]:
        assert message in evaluate(trained, change(rows), *flags, status=2)["error"]


def test_all_versions_are_judged_by_the_costs_of_one(trained, rows):
    trained.run("decide", "m", "--decision", "missed=10", "--decision", "false_alarm=1")
    said = evaluate(trained, rows, models=("m/1", "m/4"))
    assert [f["version"] for f in said["findings"] if f["code"] == "different_costs"] == [4]
    for result in said["overall"]["results"]:
        (_, missed), (false_alarms, _) = result["confusion"]
        assert result["scores"]["cost"]["value"] == pytest.approx(
            (10 * missed + false_alarms) / 150
        )
        assert result["scores"]["cost"]["chance"] == pytest.approx(100 / 150)
    assert "Cost per row" in Path(said["report"]).read_text()
