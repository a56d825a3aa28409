from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from fewshift.evaluation.metrics import Metric, Predictions
from fewshift.gate.health import check_health
from fewshift.gate.measures import Yardstick
from fewshift.gate.paired import Evidence, brier_margin, ranking_skill
from fewshift.gate.policy import predecessor_on_call
from fewshift.gate.rules import judge_fresh, judge_proven, review_probation
from fewshift.gate.sanity import no_skill
from fewshift.tables.names import Roles

from .runs import FRESH, PROVEN, joined, rows, run, shuffled, surveyed

SOURCE = rows(300, 0)
TURNED = {"signal": (-2.0, -2.0, 0.5)}


@pytest.fixture(scope="module")
def champion():
    return run(SOURCE).version


@pytest.fixture(scope="module")
def equal(champion):
    return run(SOURCE, rows(100, 1), champion)


def answers(chances, threshold=0.5):
    return Predictions((chances > threshold).astype(int), np.column_stack([1 - chances, chances]))


def with_blend(found, **changes):
    model = found.outcome.model
    model = replace(model, blend=replace(model.blend, **changes))
    return replace(found, outcome=replace(found.outcome, model=model))


def test_an_equal_challenger_with_newer_labels_wins_and_proven_names_the_key(champion, equal):
    verdict = equal.against(champion, FRESH)
    assert verdict.promote and verdict.look is None and verdict.evidence["probation"]
    assert f"{verdict.evidence['challenger']:.3f} against the champion's" in verdict.reason
    held = equal.against(champion, PROVEN)
    assert not held.promote and "promotion.rule: fresh" in held.reason
    assert not equal.against(champion, replace(FRESH, min_gain=0.05)).promote
    assert not equal.against(champion, FRESH, pinned=1).promote
    assert not equal.against(champion, FRESH, tested=2).promote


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
    truth, guesses = np.arange(20) % 2, answers(np.full(20, 0.5))
    newest, chances = Evidence(truth, guesses, guesses), np.linspace(0, 1, 50)
    opposed = answers(chances), answers(1 - chances)
    assert no_skill(equal.outcome, 0.9, newest, opposed).evidence["failed_check"] == "constant"
    assert no_skill(equal.outcome, 0.9, newest, (opposed[0], opposed[0])) is None
    assert no_skill(equal.outcome, 0.5, newest, opposed) is None


def test_the_finished_model_must_be_sane_too(champion, equal):
    silent = with_blend(equal, decision_offset=np.array([50.0, 0.0]))
    assert silent.against(champion, FRESH).evidence["failed_check"] == "one_class"
    lean = np.array([0.0, 6.0])
    eager = with_blend(equal, bias=lean, decision_offset=-lean)
    assert eager.against(champion, FRESH).evidence["failed_check"] == "class_rates"


def test_worse_probabilities_hold_and_so_do_worse_decisions():
    rng = np.random.default_rng(0)
    chances = rng.random(400)
    truth, yardstick = (rng.random(400) < chances).astype(int), Yardstick(Metric(positive=1))

    def judged(challenger, yardstick=yardstick):
        return judge_fresh(Evidence(truth, answers(chances), challenger), yardstick, FRESH)

    assert judged(answers(chances)).promote
    assert "probabilities are worse" in judged(answers((chances > 0.5) * 1.0)).reason
    assert "worse in balanced_accuracy" in judged(answers(chances, 0.1)).reason
    # The same decisions are the cheaper ones when a miss costs ten false alarms.
    costly = replace(yardstick, costs=np.array([[0, 1.0], [10, 0]]))
    verdict = judged(answers(chances, 0.1), costly)
    assert verdict.promote and "a cost per row" in verdict.reason
    assert verdict.evidence["champion_cost"] == pytest.approx(
        np.mean(np.where(truth, 10 * (chances <= 0.5), chances > 0.5))
    )
    evidence = Evidence(truth, answers(chances), answers(chances, 0.1))
    assert judge_proven(evidence, costly, PROVEN, 0).promote
    assert not judge_proven(evidence, yardstick, PROVEN, 0).promote


@pytest.mark.parametrize("classes", [2, 5])
def test_the_standard_errors_are_those_of_luck(classes):
    rng, skills, leads = np.random.default_rng(0), [], []
    for _ in range(200):
        chances = (rng.dirichlet(np.ones(classes), 80) for _ in range(2))
        guesses = [Predictions(p.argmax(axis=1), p) for p in chances]
        evidence = Evidence(rng.integers(classes, size=80), *guesses, rng.uniform(0.2, 2, 80))
        skills.append(ranking_skill(evidence, evidence.champion).z)
        leads.append(brier_margin(evidence).z)
    assert np.std([skills, leads], axis=1) == pytest.approx([1, 1], abs=0.2)


def test_row_weights_reach_the_evidence_and_the_health_check():
    roles = Roles(label="y", weight="w")
    source = SOURCE.assign(w=1.0)
    champion = run(source, roles=roles).version
    flipped = rows(100, 2).replace({"yes": "no", "no": "yes"})
    scores = []
    for weight in (0.001, 1000.0):
        target = joined(rows(100, 1).assign(w=1.0), flipped.assign(w=weight))
        found = run(source, target, champion, roles=roles)
        scores.append(check_health(found.survey, champion, None).score.value)
        assert found.against(champion, PROVEN).evidence["champion"] == pytest.approx(scores[-1])
    assert scores[0] > 0.85 and scores[1] < 0.15


def test_probation_sends_back_a_champion_that_later_labels_refute(champion):
    misled = run(SOURCE.head(40), rows(200, 1, **TURNED), champion).version

    def review(target, version=misled, predecessor=champion):
        return review_probation(surveyed(SOURCE, target, version)[1], version, predecessor)

    verdict = review(rows(100, 2))
    assert verdict.evidence["rows"] == 100
    assert verdict.evidence["challenger"] > verdict.evidence["champion"] + 0.2
    assert review(rows(100, 2, **TURNED)) is None
    assert review(rows(100, 2, labelled=False)) is None
    assert review(SOURCE.tail(200)) is None  # the predecessor learned from these


def test_misjoined_labels_do_not_restore_a_timid_predecessor(champion):
    timid = run(shuffled(SOURCE)).version
    survey = surveyed(SOURCE, shuffled(rows(200, 2)), champion)[1]
    assert review_probation(survey, champion, timid) is None


@dataclass
class Past:
    action: str
    version: int
    previous: int
    evidence: dict = field(default_factory=dict)


def test_probation_lasts_until_enough_labels_have_tested_the_champion():
    history = [Past("promoted", 2, 1, {"probation": True}), Past("held", 3, 2, {"rows": 5000})]
    assert predecessor_on_call(history) == 1
    passed = Past("held", 4, 2, {"new_labels": 1000})
    for last in (passed, Past("rolled_back", 1, 2), Past("promoted", 3, 2), Past("moved", 3, 2)):
        assert predecessor_on_call([*history, last]) is None
