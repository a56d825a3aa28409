"""Which rows are evidence about a version, and how often a model works through them."""

import numpy as np
import pandas as pd
import pytest

from fewshift.errors import InputError
from fewshift.evaluation.metrics import Metric
from fewshift.gate.evidence import challenger_evidence
from fewshift.gate.policy import Policy
from fewshift.tables.names import Roles
from fewshift.tables.read import read_table
from fewshift.tables.write import write_table

from .runs import PROVEN, ROLES, evidence_counts, gate_data_of, run, shuffled


def rows(count, seed, offset=0.0, labelled=True):
    rng = np.random.default_rng(seed)
    y = np.arange(count) % 2
    frame = pd.DataFrame(rng.normal(size=(count, 3)) + 3 * y[:, None] + offset, columns=list("abc"))
    return frame.assign(y=np.where(y, "yes", "no") if labelled else None)


def train(*tables, previous=None, **options):
    return run(*tables, previous=previous, settings={"recipes": ["lightgbm"]}, **options)


def counts(champion, *tables, previous=None, **options):
    found = gate_data_of(*tables, previous=previous or champion, **options)
    return evidence_counts(found, champion)


@pytest.fixture(scope="module")
def champion():
    return train(rows(100, 0)).version


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "jsonl"])
def test_learned_rows_are_known_in_any_order_and_format(champion, tmp_path, suffix):
    mixed = pd.concat([rows(100, 0), rows(30, 1)]).sample(frac=1, random_state=0)
    write_table(tmp_path / f"again.{suffix}", mixed[["y", "c", "a", "b"]].rename(columns=str.upper))
    again = read_table(tmp_path / f"again.{suffix}", roles=ROLES).frame
    assert counts(champion, again) == [30]
    assert counts(champion, rows(50, 2), again) == [0, 30]


def test_a_changed_label_does_not_make_a_row_new(champion):
    assert counts(champion, rows(100, 0).assign(y=["yes", "no"] * 50)) == [0]


def test_an_id_marks_a_row_whose_values_were_corrected_and_values_one_numbered_anew():
    roles, old = Roles(label="y", id="id"), rows(100, 0).assign(id=range(1, 101))
    champion = train(old, roles=roles).version
    assert counts(champion, old.assign(a=old["a"] + 0.01), roles=roles) == [0]
    assert counts(champion, old.assign(id=range(500, 600)), roles=roles) == [0]
    assert counts(champion, rows(40, 1).assign(id=range(500, 540)), roles=roles) == [40]


def test_where_values_repeat_only_the_id_counts():
    roles, old = Roles(label="y", id="id"), rows(200, 0).assign(id=range(1, 201))
    old[list("abc")] = (old[list("abc")] > 1.5).astype(int)
    champion = train(old, roles=roles).version
    assert counts(champion, old.assign(id=range(500, 700)), roles=roles) == [200]


def test_a_group_that_the_champion_met_is_no_evidence():
    roles = Roles(label="y", group="patient")
    champion = train(rows(100, 0).assign(patient=np.arange(100) // 5 + 1), roles=roles).version
    later = rows(40, 1).assign(patient=[3] * 10 + list(range(100, 130)))
    assert counts(champion, later, roles=roles) == [30]


def test_evidence_follows_a_target_into_the_source_until_the_window_ends(champion):
    held = train(rows(100, 0), rows(40, 1, labelled=False), previous=champion, day=1).version
    source = pd.concat([rows(100, 0), rows(40, 1), rows(60, 3)], ignore_index=True)
    assert counts(champion, source, rows(20, 2), previous=held, day=30) == [40, 20]
    assert counts(champion, source, rows(20, 2), previous=held, day=92) == [0, 20]


def test_in_a_stream_rows_that_skipped_the_target_count_and_old_ones_do_not():
    start = pd.concat([rows(100, 0), rows(30, 4, labelled=False)], ignore_index=True)
    champion = train(start, streamed=True).version
    source = pd.concat([rows(100, 0), rows(30, 4), rows(40, 1)], ignore_index=True)
    assert counts(champion, source, rows(20, 2), streamed=True, day=1) == [40, 20]


def test_with_dates_the_window_counts_back_from_the_newest_row():
    roles = Roles(label="y", time="when")
    champion = train(rows(100, 0).assign(when="2020-01-01"), roles=roles).version
    later = rows(60, 1).assign(when=["2021-01-01"] * 20 + ["2021-06-01"] * 39 + ["2201-06-01"])
    assert counts(champion, later, roles=roles, day=20_000) == [40]


def test_classes_are_matched_by_name_between_the_models(champion):
    source = pd.concat([rows(100, 0), rows(40, 5, offset=9).assign(y="absent")], ignore_index=True)
    today = train(source, rows(60, 1), previous=champion)
    evidence = challenger_evidence(today.data, champion, today.outcome, Metric()).champion
    assert today.data.classes == ("absent", "no", "yes")
    assert np.mean(evidence.codes == evidence.truth) > 0.9


def test_a_challenger_trained_on_shuffled_labels_is_held(champion):
    source = rows(300, 6)
    source["y"] = np.random.default_rng(0).permutation(source["y"])
    today = train(source, rows(40, 1), previous=champion)
    assert not today.against(champion, PROVEN).promote
    today = train(source)
    assert not today.against(None, PROVEN).promote


def test_a_target_labelled_in_one_class_does_not_hold_the_first_version():
    target = rows(60, 1)
    today = train(rows(100, 0), target.assign(y=target["y"].replace("no", None)))
    assert today.against(None, PROVEN).promote


def test_copies_under_new_ids_are_one_observation_and_weights_follow_their_rows():
    roles = Roles(label="y", id="id")
    champion = train(rows(100, 0).assign(id=range(1, 101)), roles=roles).version
    copies = pd.concat([rows(6, 1)] * 10, ignore_index=True).assign(id=range(500, 560))
    source = copies.assign(selection_weight=[1.0, 3.0] * 30)
    found = gate_data_of(source, rows(20, 2, labelled=False), champion, roles=roles)
    evidence = found.answers(champion, np.arange(60))
    assert len(set(evidence.units)) == 6
    assert set(evidence.weights) == {0.5, 1.5}


def test_without_labels_a_champion_that_was_adapted_to_such_rows_stays():
    source, policy = rows(100, 0), Policy(without_labels="promote", tolerance=0.5)
    target = rows(80, 2, offset=9, labelled=False)
    for earlier, promoted in ((rows(80, 1, offset=9), False), (rows(80, 1), True)):
        champion = train(source, earlier).version
        today = train(source, target, previous=champion)
        assert today.against(champion, policy).promote == promoted


def test_a_row_in_both_tables_is_held_out_of_both_by_its_id():
    noise = shuffled(rows(200, 1)).assign(id=range(1, 201))

    def score(**roles):
        outcome = train(noise.round(3), noise, roles=Roles(label="y", **roles)).outcome
        return Metric("roc_auc", 1)(outcome.cross_fitted.target)

    assert score(id="id") < 0.6 < score(ignore=("id",))


def test_a_cell_that_the_champion_cannot_read_matters_only_in_a_row_that_is_asked_about(champion):
    source = pd.concat([rows(100, 0), rows(40, 1).assign(a="lots")], ignore_index=True)
    data = gate_data_of(source, None, champion, roles=Roles(label="y", types={"a": "category"}))
    read = data.source.read_by(champion.model)
    assert len(read.predict(np.arange(100)).codes) == 100
    with pytest.raises(InputError, match="lots"):
        read.predict(np.arange(95, 105))


def test_rows_are_predicted_once_and_only_when_asked_about(champion, monkeypatch):
    target, asked = rows(60, 1), []
    expected = champion.model.predict(target)[0].probabilities
    read = gate_data_of(rows(100, 0), target, champion).newest.read_by(champion.model)
    predict = type(champion.model).predict_encoded

    def counted(model, values):
        asked.append(len(values))
        return predict(model, values)

    monkeypatch.setattr(type(champion.model), "predict_encoded", counted)
    for some in (np.arange(10), np.arange(25)[::-1], np.arange(5, 20)):
        assert read.predict(some).probabilities == pytest.approx(expected[some])
    assert asked == [10, 15]
