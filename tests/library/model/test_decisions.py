import numpy as np
import pytest
from scipy.special import expit, softmax

from fewshift.errors import InputError
from fewshift.evaluation.answers import Answers, Predictions
from fewshift.model.blend import Blend
from fewshift.model.decision import DecisionRule, fit_decision

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
CLASSES = ("fraud", "ok", "review")


def answers(probabilities, truth=None, weights=None):
    truth = np.full(len(probabilities), -1) if truth is None else truth
    return Answers(truth, Predictions(probabilities.argmax(axis=1), probabilities), weights)


def rows(count, seed=0, centre=-2.0, drawn=0.0):
    """Rows whose class 1 has the probability that they state, unless ``drawn`` shifts the truth."""
    random = np.random.default_rng(seed)
    log_odds = random.normal(centre, 1.5, count)
    truth = (random.random(count) < expit(log_odds + drawn)).astype(int)
    return answers(np.column_stack([expit(-log_odds), expit(log_odds)]), truth)


def fit(decision, *tables, classes=("no", "yes"), positive=1):
    blend = Blend(np.ones(1), np.zeros(len(classes)), np.zeros(len(classes)))
    return fit_decision(DecisionRule.of(decision), blend, classes, positive, *tables)


def achieved(blend, later):
    flagged, member = blend.decide(later.probabilities).codes == 1, later.truth == 1
    shares = flagged[member].mean(), member[flagged].mean(), flagged.mean()
    return dict(zip(("recall", "precision", "flag_rate"), shares, strict=True))


@pytest.mark.parametrize("decision", [{"recall": "0.8"}, {"precision": 0.3}, {"flag_rate": "5%"}])
@pytest.mark.parametrize("labels", [None, 0, 100])
def test_a_target_is_met_on_later_rows(decision, labels):
    centre = -2 if labels is None else -3
    later, found = rows(20_000, 99, centre), []
    for seed in range(0, 30, 3):
        target = (
            [] if labels is None else [rows(labels, seed + 1, centre), rows(4000, seed + 2, centre)]
        )
        blend = fit(decision, rows(4000, seed), *target)
        found.append(achieved(blend, later)[blend.decision.kind] / blend.decision.wanted)
    assert np.abs(np.array(found) - 1).mean() < 0.1
    assert blend.decision.shortfall is None
    assert blend.decision.rests_on == ("target" if labels else "source")


def test_many_labels_overrule_wrong_probabilities():
    target, later = (rows(20_000, seed, drawn=-1) for seed in (1, 2))
    blend = fit({"precision": 0.4}, rows(4000), target, target)
    assert achieved(blend, later)["precision"] == pytest.approx(0.4, abs=0.03)


@pytest.mark.parametrize("kind", ["recall", "precision", "flag_rate"])
def test_weights_undo_a_thinned_sample(kind):
    whole = rows(60_000)
    kept = (whole.truth == 1) | (np.arange(60_000) % 10 == 0)
    thinned = answers(whole.probabilities[kept], whole.truth[kept], 10 - 9 * whole.truth[kept])
    assert achieved(fit({kind: 0.4}, thinned), whole)[kind] == pytest.approx(0.4, abs=0.03)


def test_a_precision_out_of_reach_is_said_with_the_nearest():
    decision = fit({"precision": 0.95}, rows(4000, centre=-5)).decision
    assert decision.shortfall.startswith("A precision of 95% cannot be met. The nearest is about")
    assert 0 < decision.flag_rate < 0.05


def test_ties_can_put_a_flag_rate_or_a_recall_out_of_reach():
    said = np.repeat([0.4, 0.3], [20, 80])
    tied = answers(np.column_stack([1 - said, said]), np.arange(100) % 3 // 2)
    decision = fit({"flag_rate": 0.05}, tied).decision
    assert "The nearest is 20.0%" in decision.shortfall and decision.flag_rate == 0.2
    assert "only by flagging every row" in fit({"recall": 0.8}, tied).decision.shortfall


@pytest.mark.parametrize(
    "decision",
    [
        {"threshold": 1 / 11},
        {"costs": {"missed": "10", "false_alarm": 1}},
        {"costs": {"yes": {"no": 10}}},
        {"costs": [[0, 1], [10, 0]]},
    ],
)
def test_every_form_of_costs_gives_the_ideal_threshold(decision):
    source = rows(1000)
    blend, flagged = fit(decision, source), source.probabilities[:, 1] > 1 / 11
    assert np.array_equal(blend.decide(source.probabilities).codes, flagged)
    if "costs" in decision:
        paid = np.where(source.truth, 10 * ~flagged, flagged)
        assert blend.decision.cost == pytest.approx(paid.mean())
    again = fit(blend.decision.asked, source)
    assert np.array_equal(again.decide(source.probabilities).codes, flagged)


def test_a_matrix_can_choose_an_answer_that_is_never_the_likeliest():
    costs = {"fraud": {"ok": 20, "review": 1}, "ok": {"fraud": 5, "review": 1}}
    blend = fit({"costs": costs}, None, classes=CLASSES, positive=None)
    said = np.array([[0.95, 0.04, 0.01], [0.5, 0.49, 0.01], [0.01, 0.98, 0.01]])
    assert blend.predict(said[None]).codes.tolist() == [0, 2, 1]


def test_of_more_classes_the_unflagged_rows_get_the_likeliest_other():
    said = softmax(np.random.default_rng(0).normal(size=(1000, 3)), axis=1)
    blend = fit({"flag_rate": 0.1}, None, None, answers(said), classes=CLASSES, positive=0)
    codes = blend.decide(said).codes
    assert np.sum(codes == 0) == 100
    assert np.array_equal(codes[codes > 0], 1 + said[codes > 0, 1:].argmax(axis=1))


@pytest.mark.parametrize(
    ("decision", "message"),
    [
        ({}, "exactly one of"),
        ("recall", "exactly one of"),
        ({"recall": 0.8, "precision": 0.5}, "has 'recall', 'precision'"),
        ({"recal": 0.8}, "has 'recal'"),
        ({"recall": 80}, "such as 0.8 or 80%"),
        ({"threshold": "high"}, "is 'high'"),
        ({"flag_rate": 1}, "below 1"),
        ({"costs": 10}, "missed: 10"),
        ({"costs": {"missed": 10}}, "has 'missed'"),
        ({"costs": {"missed": -1, "false_alarm": 1}}, "0 or more"),
        ({"costs": {"missed": 0, "false_alarm": 1}}, "above 0"),
        ({"costs": {"frod": {"ok": 1}}}, "the class 'frod'"),
        ({"costs": [[0, 1], [1, 0]]}, "has 2 rows"),
        ({"recall": 0.8}, "Name it as `positive`"),
    ],
)
def test_a_wrong_rule_is_refused_with_its_cause(decision, message):
    with pytest.raises(InputError, match=message):
        DecisionRule.of(decision).cost_matrix(CLASSES, None)
