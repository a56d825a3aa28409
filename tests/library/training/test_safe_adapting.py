"""What an unlabelled target may change in the model, and what it must leave alone."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fewshift.errors import InputError
from fewshift.tables.names import AT_HAND


def patients(rows, seed, age=45.0, spread=8.0):
    """``pressure`` and ``pulse`` follow ``strain``. No other column goes with another."""
    rng = np.random.default_rng(seed)
    strain = rng.normal(size=rows)
    X = pd.DataFrame(
        {
            "age": rng.normal(age, spread, rows),
            "weight": rng.normal(75, 12, rows),
            "warmth": rng.normal(15, 6, rows),
            "spend": rng.lognormal(4, 1, rows),
            "claims": rng.poisson(0.4, rows) * 1.0,
            "strain": strain,
            "pressure": 130 + 14 * strain + rng.normal(0, 5, rows),
            "pulse": 70 + 8 * strain + rng.normal(0, 4, rows),
            "hours": rng.uniform(0, 330, rows),
        }
    )
    return X.assign(label=rng.random(rows) < expit((X.age - 45) / 10 + strain - 1))


SOURCE, LATER = patients(900, 0), patients(500, 1).drop(columns="label")


def undone(plan):
    names = plan.dataset.schema.feature_names
    return {names[repair.feature]: repair for repair in plan.drift.repairs}


@pytest.mark.parametrize(
    ("column", "gain", "offset", "evidence"),
    [
        ("spend", 100, 0, "100 times larger"),
        ("spend", 0.001, 0, "1,000 times smaller"),
        ("claims", 10, 0, "10 times larger"),
        ("age", 12, 0, "12 times larger"),
        ("weight", 2.2046, 0, "from kilograms to pounds"),
        ("warmth", 1.8, 32, "from Celsius to Fahrenheit"),
        ("warmth", 1, 273.15, "new origin"),
        ("age", 1 / 8, -45 / 8, "new unit"),
        ("pressure", 1, 40, "stayed where they were"),
    ],
)
def test_a_move_that_cannot_be_real_is_undone_and_told(planned, column, gain, offset, evidence):
    plan = planned(SOURCE, LATER.assign(**{column: LATER[column] * gain + offset}))
    (name, repair), (note,) = *undone(plan).items(), [n for n in plan.notes if n.columns]
    restored = (LATER[column] * gain + offset) * repair.gain + repair.offset
    assert abs(restored - LATER[column]).mean() < 0.2 * LATER[column].std()
    assert (name, note.code, note.columns) == (column, "move_undone", (column,))
    assert evidence in note.text


@pytest.mark.parametrize(
    "target",
    [
        patients(500, 1, age=75),
        patients(500, 1, age=68, spread=12),
        patients(500, 1, age=80, spread=1),
        LATER.assign(spend=LATER.spend * 3),
        LATER.assign(hours=LATER.hours + 340),
        LATER[LATER.spend < 15],
        LATER.assign(strain=LATER.strain + 3, pressure=LATER.pressure + 42, pulse=LATER.pulse + 24),
    ],
    ids=["older", "older and wider", "a cohort", "richer", "beyond", "a selection", "together"],
)
def test_a_move_that_could_be_real_is_left_alone(planned, target):
    plan = planned(SOURCE, target.drop(columns="label", errors="ignore"))
    assert plan.drift.features_changed and not undone(plan) and not plan.drift.new_mix
    assert plan.candidates == pytest.approx(planned(SOURCE).candidates | {"selected-linear": 0})


def test_a_counter_that_ran_on_is_put_back(planned):
    plan = planned(SOURCE.sort_values("hours"), LATER.assign(hours=LATER.hours + 340))
    assert [(name, repair.evidence) for name, repair in undone(plan).items()] == [
        ("hours", "counter")
    ]


def test_a_trusted_column_is_left_alone(planned):
    target = LATER.assign(age=LATER.age * 12)
    assert not undone(planned(SOURCE, target, trust=["age"]))
    with pytest.raises(InputError, match=r"names 'aeg'.*'age'"):
        planned(SOURCE, trust=["aeg"])


@pytest.mark.slow
def test_a_target_like_the_source_changes_no_answer(fitted):
    alone, adapted = (
        fitted(SOURCE[:300], target, recipes=["linear", "forest"]).model.predict(LATER)[0]
        for target in (None, LATER)
    )
    np.testing.assert_allclose(adapted.probabilities, alone.probabilities, atol=1e-6)


def test_a_slight_change_of_population_is_not_magnified_into_a_class_rate(planned):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 3)) - 0.15 * (np.arange(8000) >= 4000)[:, None] * [1, 0, 0]
    rows = pd.DataFrame(X).add_prefix("x").assign(label=rng.random(8000) < expit(X[:, 0] / 2 - 0.5))
    plan = planned(rows[:4000], rows[4000:].drop(columns="label"))
    found, rate = plan.diagnosis, rows.label[4000:].mean()
    assert found.raw_mix[1] < rate - 0.15 and not (found.class_mix_changed or plan.drift.new_mix)
    assert found.target_mix_low[1] < rate < found.target_mix_high[1]


def test_audited_labels_give_the_class_rate_of_all_rows(fitted):
    """Every suspect row has a label, and one in ten of the others."""
    rows = patients(6000, 2, age=30)
    suspect = rows.strain > 1
    kept = rows.assign(**{AT_HAND: np.where(suspect, 1, 10)})[suspect | (rows.index % 10 == 0)]
    outcome = fitted(kept, rows[:600].drop(columns="label"), recipes=["linear"])
    chances = outcome.model.predict(rows)[0].probabilities[:, 1]
    assert kept.label.mean() > 1.5 * rows.label.mean()
    assert chances.mean() == pytest.approx(rows.label.mean(), abs=0.025)
    assert outcome.diagnosis.source_mix[1] == pytest.approx(rows.label.mean(), abs=0.04)
