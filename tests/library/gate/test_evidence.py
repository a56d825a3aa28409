import numpy as np
import pandas as pd
import pytest

from fewshift.gate.challenger import contender, gather
from fewshift.gate.health import check_health
from fewshift.gate.policy import Policy
from fewshift.gate.verdict import Standing, decide
from fewshift.tables.names import Roles
from fewshift.tables.read import read_table
from fewshift.tables.write import write_table
from fewshift.training.conclusion import conclude
from fewshift.training.dataset import build_dataset
from fewshift.training.plan import Settings
from fewshift.training.shift import measure_shift
from fewshift.training.train import fit_locally, make_plan

from .runs import ROLES as PLAIN
from .runs import surveyed


def rows(count, seed, offset=0.0, labelled=True):
    rng = np.random.default_rng(seed)
    y = np.arange(count) % 2
    frame = pd.DataFrame(rng.normal(size=(count, 3)) + 3 * y[:, None] + offset, columns=list("abc"))
    return frame.assign(y=np.where(y, "yes", "no") if labelled else None)


def train(*tables, previous=None, **options):
    dataset, found = surveyed(*tables, previous=previous, **options)
    plan = make_plan(dataset, None, Settings(recipes=["lightgbm"]))
    outcome = conclude(plan, fit_locally(plan))
    return contender(outcome, found, None, previous), outcome, found


def counts(champion, *tables, previous=None, **options):
    found = surveyed(*tables, previous=previous or champion, **options)[1]
    return [int(mask.sum()) for mask in found.evidence_rows(champion)]


@pytest.fixture(scope="module")
def champion():
    return train(rows(100, 0))[0]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "jsonl"])
def test_learned_rows_are_known_in_any_order_and_format(champion, tmp_path, suffix):
    mixed = pd.concat([rows(100, 0), rows(30, 1)]).sample(frac=1, random_state=0)
    write_table(tmp_path / f"again.{suffix}", mixed[["y", "c", "a", "b"]].rename(columns=str.upper))
    again = read_table(tmp_path / f"again.{suffix}", roles=PLAIN).frame
    assert counts(champion, again) == [30]
    assert counts(champion, rows(50, 2), again) == [0, 30]


def test_a_changed_label_does_not_make_a_row_new(champion):
    assert counts(champion, rows(100, 0).assign(y=["yes", "no"] * 50)) == [0]


def test_an_id_marks_a_row_whose_values_were_corrected_and_values_one_numbered_anew():
    roles, old = Roles(label="y", id="id"), rows(100, 0).assign(id=range(1, 101))
    champion = train(old, roles=roles)[0]
    assert counts(champion, old.assign(a=old["a"] + 0.01), roles=roles) == [0]
    assert counts(champion, old.assign(id=range(500, 600)), roles=roles) == [0]
    assert counts(champion, rows(40, 1).assign(id=range(500, 540)), roles=roles) == [40]


def test_where_values_repeat_only_the_id_counts():
    roles, old = Roles(label="y", id="id"), rows(200, 0).assign(id=range(1, 201))
    old[list("abc")] = (old[list("abc")] > 1.5).astype(int)
    champion = train(old, roles=roles)[0]
    assert counts(champion, old.assign(id=range(500, 700)), roles=roles) == [200]


def test_a_group_that_the_champion_met_is_no_evidence():
    roles = Roles(label="y", group="patient")
    champion = train(rows(100, 0).assign(patient=np.arange(100) // 5 + 1), roles=roles)[0]
    later = rows(40, 1).assign(patient=[3] * 10 + list(range(100, 130)))
    assert counts(champion, later, roles=roles) == [30]


def test_evidence_follows_a_target_into_the_source_until_the_window_ends(champion):
    held = train(rows(100, 0), rows(40, 1, labelled=False), previous=champion, day=1)[0]
    source = pd.concat([rows(100, 0), rows(40, 1), rows(60, 3)], ignore_index=True)
    assert counts(champion, source, rows(20, 2), previous=held, day=30) == [40, 20]
    assert counts(champion, source, rows(20, 2), previous=held, day=92) == [0, 20]


def test_in_a_stream_rows_that_skipped_the_target_count_and_old_ones_do_not():
    start = pd.concat([rows(100, 0), rows(30, 4, labelled=False)], ignore_index=True)
    champion = train(start, streamed=True)[0]
    source = pd.concat([rows(100, 0), rows(30, 4), rows(40, 1)], ignore_index=True)
    assert counts(champion, source, rows(20, 2), streamed=True, day=1) == [40, 20]


def test_with_dates_the_window_counts_back_from_the_newest_row():
    roles = Roles(label="y", time="when")
    champion = train(rows(100, 0).assign(when="2020-01-01"), roles=roles)[0]
    later = rows(60, 1).assign(when=["2021-01-01"] * 20 + ["2021-06-01"] * 39 + ["2201-06-01"])
    assert counts(champion, later, roles=roles, day=20_000) == [40]


def test_classes_are_matched_by_name_between_the_models(champion):
    source = pd.concat([rows(100, 0), rows(40, 5, offset=9).assign(y="absent")], ignore_index=True)
    _, outcome, found = train(source, rows(60, 1), previous=champion)
    evidence = gather(found, champion, outcome)
    assert found.classes == ("absent", "no", "yes")
    assert np.mean(evidence.champion.codes == evidence.truth) > 0.9


def test_a_challenger_trained_on_shuffled_labels_is_held(champion):
    source = rows(300, 6)
    source["y"] = np.random.default_rng(0).permutation(source["y"])
    _, outcome, found = train(source, rows(40, 1), previous=champion)
    assert not decide(found, outcome, champion, None, Policy(), Standing()).promote
    _, outcome, found = train(source)
    assert not decide(found, outcome, None, None, Policy(), Standing()).promote


def test_a_target_labelled_in_one_class_does_not_hold_the_first_version():
    target = rows(60, 1)
    _, outcome, found = train(rows(100, 0), target.assign(y=target["y"].replace("no", None)))
    assert decide(found, outcome, None, None, Policy(), Standing()).promote


def test_a_row_in_both_tables_is_held_out_of_both_by_its_id():
    roles, noise = Roles(label="y", id="id"), rows(200, 1).assign(id=range(1, 201))
    noise["y"] = np.random.default_rng(0).permutation(noise["y"])
    plan = make_plan(build_dataset(noise.round(3), noise, roles), None, Settings())
    assert plan.folds.source.tolist() == plan.folds.target.tolist()


def test_copies_under_new_ids_are_one_observation_and_weights_follow_their_rows():
    roles = Roles(label="y", id="id")
    champion = train(rows(100, 0).assign(id=range(1, 101)), roles=roles)[0]
    copies = pd.concat([rows(6, 1)] * 10, ignore_index=True).assign(id=range(500, 560))
    source = copies.assign(selection_weight=[1.0, 3.0] * 30)
    found = surveyed(source, rows(20, 2, labelled=False), champion, roles)[1]
    evidence = found.examine(champion, {0: np.arange(60)})
    assert len(set(evidence.units)) == 6
    assert set(evidence.weights) == {0.5, 1.5}


def test_without_labels_a_champion_that_was_adapted_to_such_rows_stays():
    source, policy = rows(100, 0), Policy(without_labels="promote", tolerance=0.5)
    target = rows(80, 2, offset=9, labelled=False)
    diagnosis = measure_shift(surveyed(source, target)[0])
    for earlier, promoted in ((rows(80, 1, offset=9), False), (rows(80, 1), True)):
        champion = train(source, earlier)[0]
        _, outcome, found = train(source, target, previous=champion)
        assert decide(found, outcome, champion, diagnosis, policy, Standing()).promote == promoted


def test_health_tells_a_sound_champion_from_a_degraded_one(champion):
    def health(target):
        return check_health(surveyed(rows(100, 0), target, champion)[1], champion, None)

    assert not health(rows(80, 1)).degraded
    unlabelled = health(rows(80, 1, offset=5, labelled=False))
    assert unlabelled.degraded and unlabelled.score is None and "a" in unlabelled.changed
    flipped = health(rows(80, 1).assign(y=["yes", "no"] * 40))
    assert flipped.degraded and not flipped.changed and flipped.score.value < 0.2
