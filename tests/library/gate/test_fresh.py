"""The rule ``fresh`` on real fits: its sanity checks, and probation."""

from dataclasses import replace

import numpy as np
import pytest

from fewshift.evaluation.answers import Predictions
from fewshift.gate.verdict import review_probation
from fewshift.tables.names import Roles

from .runs import FRESH, PROVEN, gate_data_of, joined, rows, run, shuffled

SOURCE = rows(300, 0)
TURNED = {"signal": (-2.0, -2.0, 0.5)}


@pytest.fixture(scope="module")
def champion():
    return run(SOURCE).version


@pytest.fixture(scope="module")
def equal(champion):
    return run(SOURCE, rows(100, 1), champion)


def with_blend(found, **changes):
    model = found.outcome.model
    model = replace(model, blend=replace(model.blend, **changes))
    return replace(found, outcome=replace(found.outcome, model=model))


def test_an_equal_challenger_with_newer_labels_wins_and_proven_names_the_key(champion, equal):
    verdict = equal.against(champion, FRESH)
    assert verdict.promote and verdict.look is None and verdict.evidence["probation"]
    held = equal.against(champion, PROVEN)
    assert not held.promote and "promotion.rule: fresh" in held.reason
    assert not equal.against(champion, replace(FRESH, min_gain=0.05)).promote
    assert not equal.against(champion, FRESH, pinned=1).promote
    assert not equal.against(champion, FRESH, tested=2).promote


def test_probation_starts_with_the_approval(champion, equal):
    waiting = equal.against(champion, replace(FRESH, approval="manual")).awaiting()
    assert not waiting.promote and waiting.reason.endswith("Once approved, it is on probation.")


def test_no_labels_means_no_promotion(champion):
    assert not run(SOURCE, rows(100, 1, labelled=False), champion).against(champion, FRESH).promote


@pytest.mark.parametrize(
    ("source", "target", "check"),
    [
        (shuffled(SOURCE), rows(100, 1), "old_labels"),
        (SOURCE, shuffled(rows(100, 1)), "newest_labels"),
        (SOURCE.assign(a=np.nan), rows(100, 1), "empty_column"),
        (SOURCE.assign(a=np.nan), rows(100, 1).assign(a=np.nan), "empty_column"),
    ],
)
def test_a_faulty_export_is_held_with_an_alert(champion, source, target, check):
    found = run(source, target, champion)
    verdict = found.against(champion, FRESH)
    assert not verdict.promote
    assert (verdict.evidence["failed_check"], verdict.evidence["alert"]) == (check, True)
    assert verdict.alert.code == check
    assert "fresh" not in found.against(champion, PROVEN).reason


def test_a_column_that_is_given_up_on_purpose_is_no_fault(champion):
    roles = Roles(label="y", ignore=("c",))
    found = run(SOURCE.assign(c=np.nan), rows(100, 1), champion, roles=roles)
    assert found.against(champion, FRESH).evidence.get("failed_check") is None


@pytest.mark.slow
def test_with_time_a_hard_period_is_no_bad_join_but_shuffled_labels_are():
    roles, old = Roles(label="y", time="t"), SOURCE.assign(t=np.arange(300))
    champion, target = run(old, roles=roles).version, rows(100, 1).assign(t=np.arange(100) + 500)
    hard = joined(old, shuffled(rows(100, 2)).assign(t=np.arange(100) + 300))
    for source, check in ((hard, None), (shuffled(old), "old_labels")):
        verdict = run(source, target, champion, roles=roles).against(champion, FRESH)
        assert verdict.evidence.get("failed_check") == check


def test_labels_that_only_the_challenger_predicts_are_a_change_and_no_bad_join(champion):
    found = run(SOURCE.head(40), rows(200, 1, **TURNED), champion)
    assert found.against(champion, FRESH).promote


def test_a_champion_without_skill_is_no_model_to_resemble(equal):
    fits, version = equal.outcome.cross_fitted, equal.version
    guesses = fits.target.answered(Predictions(np.zeros(100, int), np.full((100, 2), 0.5)))
    blind = replace(
        equal, outcome=replace(equal.outcome, cross_fitted=replace(fits, target=guesses))
    )

    def failed_check(signal, source_score):
        old = run(rows(300, 5, signal=signal)).version
        old = replace(old, training=replace(old.training, source_score=source_score))
        return blind.against(old, FRESH).evidence.get("failed_check")

    score = version.training.source_score
    assert failed_check((0, 0, 3), score) == "constant"
    assert failed_check((2, 2, 0.5), score) is None
    assert failed_check((0, 0, 3), 0.5) is None


def test_the_finished_model_must_be_sane_too(champion, equal):
    silent = with_blend(equal, decision_offset=np.array([50.0, 0.0]))
    assert silent.against(champion, FRESH).evidence["failed_check"] == "one_class"
    lean = np.array([0.0, 6.0])
    eager = with_blend(equal, bias=lean, decision_offset=-lean)
    assert eager.against(champion, FRESH).evidence["failed_check"] == "class_rates"


def test_probation_sends_back_a_champion_that_later_labels_refute(champion):
    misled = run(SOURCE.head(40), rows(200, 1, **TURNED), champion).version

    def review(target, version=misled, predecessor=champion):
        return review_probation(gate_data_of(SOURCE, target, version), version, predecessor)

    verdict = review(rows(100, 2))
    assert verdict.evidence["rows"] == 100
    assert verdict.evidence["challenger"] > verdict.evidence["champion"] + 0.2
    assert review(rows(100, 2, **TURNED)) is None
    assert review(rows(100, 2, labelled=False)) is None
    assert review(SOURCE.tail(200)) is None  # the predecessor learned from these


def test_misjoined_labels_do_not_restore_a_timid_predecessor(champion):
    timid = run(shuffled(SOURCE)).version
    data = gate_data_of(SOURCE, shuffled(rows(200, 2)), champion)
    assert review_probation(data, champion, timid) is None
