import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fewshift.report.life import Life, write_life_page
from fewshift.report.served import served_sentences
from fewshift.scoring.served import measure_output


def measure(office, versions=(1, 2), known=None, rows=None, **keys):
    load = dict.fromkeys((*versions, 9), office.champion).get
    job = office.job(metric="roc_auc", **keys)
    served = measure_output(job, 9, load, known or {}, rows)
    return served and served[0]


@pytest.fixture
def two_versions(office):
    """Version 1 answered 700 claims, of which it had learned 300, and version 2 the next 300."""
    rows = office.claims(1000)
    office.keys["labels"] = office.store(rows[["claim", "fraud"]][:900], "outcomes")
    office.keys["time"] = "day"
    office.keys["output"] = {"url_env": "CLAIMS", "table": "answers"}
    for version, count in ((1, 700), (2, 1000)):
        office.store(rows[:count].drop(columns="fraud"))
        office.score(version=version)
    return office


def test_the_figures_are_those_of_the_stored_answers_to_rows_not_learned(two_versions):
    served = measure(two_versions)
    joined = two_versions.claims(1000).merge(two_versions.answers())
    for entry, rows in zip(served["versions"], (joined[300:700], joined[700:]), strict=True):
        assert entry["flag_rate"] == pytest.approx(rows["prediction"].mean())
        rows = rows.loc[:899]
        wrong = rows["prediction"] != rows["fraud"]
        assert entry["cost"] == pytest.approx((wrong * (1 + 4 * rows["fraud"])).mean())
        assert entry["score"]["value"] == pytest.approx(
            roc_auc_score(rows["fraud"], rows["probability_1"])
        )
    assert [(v["rows"], v["labelled"], v["complete"]) for v in served["versions"]] == [
        (400, 400, True),
        (300, 200, False),
    ]
    assert sum(period["rows"] for period in served["periods"]) == 700
    assert [p["period"] for p in served["periods"] if not p["complete"]] == ["2022Q2", "2022Q3"]
    assert [(f["code"], f["rows"]) for f in served["findings"]] == [("learned_rows", 300)]


def test_labels_younger_than_the_delay_do_not_count_and_a_default_fills_old_rows(two_versions):
    rows = two_versions.claims(1000)
    frauds = two_versions.store(rows[rows["fraud"] == 1][["claim"]], "frauds")
    keys = {"labels": frauds, "label_delay": "200d", "default_label": "0", "positive": "1"}
    served = measure(two_versions, **keys)
    whole = served["overall"]
    assert (whole["labelled"], whole["positive_rows"]) == (500, rows["fraud"][300:800].sum())
    last = served["periods"][-1]
    assert last["score"] is None and not last["complete"] and last["flag_rate"] > 0


def test_rows_that_left_the_input_still_meet_their_labels_without_their_weights(two_versions):
    two_versions.store(two_versions.claims(10, 990).drop(columns="fraud").assign(worth=2))
    assert measure(two_versions, weight="worth")["overall"]["labelled"] == 600


@pytest.mark.parametrize("column", ["worth", "selection_weight"])
@pytest.mark.parametrize("odd", [-2, np.inf, "lost"])
def test_an_odd_weight_costs_only_its_own_row(office, column, odd):
    rows = office.claims(200, 300).assign(**{column: [odd, *[1.0, 2.0] * 99, 1.0]})
    rows.to_csv(file := office.root / "in.csv", index=False)
    office.keys = {"watch": str(file), "weight": "worth"}
    office.score()
    served, others = measure(office), rows.merge(office.answers())[1:]
    expected = roc_auc_score(others["fraud"], others["probability_1"], sample_weight=others[column])
    assert served["overall"]["score"]["value"] == pytest.approx(expected)
    assert [(f["code"], f["rows"]) for f in served["findings"]] == [("weightless_labels", 1)]


@pytest.mark.parametrize("key", ["claim", None])
def test_rows_that_a_run_has_read_are_not_read_again(office, key):
    office.keys = {"id": key, "time": "day"}
    office.store(office.claims(500))
    office.score()
    run, expected = office.begin(), measure(office)
    rows = list(run.read(run.sources))
    office.store(office.claims(0))
    served = measure(office, rows=rows)
    assert served["periods"] == expected["periods"] and served["overall"]["labelled"] == 200


def test_a_pruned_version_counts_only_if_it_is_known_to_have_learned_none(two_versions):
    known = measure(two_versions)["unlearned"]
    served = measure(two_versions, versions=(), known=known)
    assert [entry["version"] for entry in served["versions"]] == [2]
    assert served["findings"][0]["code"] == "pruned_versions"


def test_without_an_id_labels_are_joined_by_values_and_keep_their_weights(office):
    rows = office.claims(500).drop(columns="claim")
    office.store(rows.drop(columns="fraud"))
    picked = rows[300::2].assign(selection_weight=lambda frame: 3.0 - 2 * frame["fraud"])
    picked.to_csv(office.root / "labels.csv", index=False)
    office.keys = {"id": None, "labels": str(office.root / "labels.csv")}
    office.score()
    whole, said = measure(office)["overall"], office.answers()["prediction"][300::2]
    assert (whole["rows"], whole["labelled"]) == (200, 100)
    flagged = picked[said == 1]
    expected = np.average(flagged["fraud"], weights=flagged["selection_weight"])
    assert whole["precision"] == pytest.approx(expected)


def test_no_answer_or_no_label_yet(office):
    office.store(office.claims(5, 500).drop(columns="fraud"))
    assert measure(office) is None
    office.score()
    assert served_sentences(measure(office))[0] == "5 answers, 0 of them with a label."
    office.keys["output"] = str(office.root / "other")
    office.store(office.claims(5))
    office.score()
    assert measure(office)["overall"]["rows"] == 0


@pytest.mark.slow
def test_the_page_shows_it_and_keeps_names_as_text(two_versions, tmp_path):
    life = Life("m", 2, False, (), (), (), served=measure(two_versions) | {"by": "<b>day"})
    page = write_life_page(tmp_path / "life.html", life)
    assert "As served" in page and "&lt;b&gt;day" in page
