import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logit

from fewshift import FewShiftClassifier
from fewshift.errors import InputError
from fewshift.model.reasons import effects_table
from fewshift.model.storage import load_model, pack, unpack
from fewshift.pyfunc import answer

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
TESTS = Path(__file__).parents[2]


def normal(rows, columns, seed=0):
    values = np.random.default_rng(seed).normal(size=(rows, columns))
    return pd.DataFrame(values).add_prefix("x")


def tangled(values):
    x = np.nan_to_num(values.toarray() if sparse.issparse(values) else values)
    return np.sin(x[:, 0]) * x[:, 1] + (x[:, 2] > 0) * x[:, -1] + np.tanh(x.sum(axis=1))


def counts(rows, columns):
    random = np.random.default_rng(0)
    cells = random.integers(1, 5, (rows, columns)) * (random.random((rows, columns)) < 0.2)
    cells[0] = 0
    return sparse.csr_matrix(cells, dtype=float)


def assert_adds_up(model, rows):
    predictions, table = model.predict(rows)[0], effects_table(model, rows)
    codes = model.explain_encoded(model.schema.encode(rows, model.needed).values).codes
    said = predictions.probabilities[np.arange(len(codes)), codes]
    np.testing.assert_allclose(table.sum(axis=1), logit(said), atol=1e-7)
    return table


@pytest.mark.parametrize(("width", "classes"), [(3, 2), (3, 4), (30, 2), (70, 4), (300, 2)])
def test_effects_add_up_repeat_and_ignore_the_batch(model_of, width, classes):
    def scores(values):
        return tangled(values) if classes == 2 else np.outer(tangled(values), [1, -1, 0, 0.3])

    rows = counts(200, width) if width == 300 else normal(200, width).mask(lambda x: x > 1.7)
    model, some = model_of(rows, scores), rows[:6]
    table = assert_adds_up(model, some)
    assert table.equals(effects_table(model_of(rows, scores), some))
    alone = [effects_table(model, some[row : row + 1]) for row in range(6)]
    np.testing.assert_allclose(np.vstack(alone), table, atol=1e-9)
    assert effects_table(model, some[:0]).shape == (0, width + 1)


def test_one_column_is_explained(model_of):
    rows = normal(100, 1)
    assert_adds_up(model_of(rows, lambda x: x[:, 0]), rows)


@pytest.mark.parametrize("width", [6, 200])
def test_an_additive_model_gives_its_own_terms(model_of, width):
    rows, slopes = normal(2000, width), np.linspace(-1, 1, width) ** 3
    slopes[3] = 0

    def terms(x):
        return np.column_stack([x[:, 0] ** 2, x[:, 1:] * slopes[1:]])

    model = model_of(rows, lambda x: terms(x).sum(axis=1))
    truth = terms(rows.to_numpy()) - terms(rows.to_numpy()).mean(axis=0)
    effects = effects_table(model, rows[:50]).to_numpy()[:, :-1]
    assert np.abs(effects - truth[:50]).max() < 0.12
    assert np.abs(effects[:, 3]).max() < 1e-6
    sizes = np.abs(truth).mean(axis=0)
    np.testing.assert_allclose(model.importances, sizes / sizes.sum(), atol=0.005)


@pytest.mark.parametrize("width", [8, 30, 120])
def test_an_interaction_is_shared_by_its_two_columns(model_of, width):
    rows = normal(2000, width)
    model = model_of(rows, lambda x: x[:, 2] * x[:, 5])
    table, half = effects_table(model, rows[:100]), (rows.x2 * rows.x5 / 2)[:100]
    for name in ("x2", "x5"):
        assert (table[name] - half).abs().mean() < 0.1
    assert model.importances[[2, 5]].sum() > 0.999


def test_a_wide_sparse_row_is_explained_by_its_own_cells(model_of):
    rows, slopes = counts(300, 400), np.random.default_rng(1).normal(size=400) / 10
    model = model_of(rows, lambda x: x @ slopes)
    effects = effects_table(model, rows[:20]).to_numpy()[:, :-1]
    np.testing.assert_allclose(effects, rows[:20].toarray() * slopes, atol=1e-3)
    reasons = answer(model, rows[1:2], reasons=1).table.iloc[0]
    strongest = np.abs(effects[1]).argmax()
    assert reasons["reason_1"] == f"x{strongest}"
    assert float(reasons["reason_1_value"]) == rows[1, strongest]


@pytest.mark.parametrize("width", [30, 48, 49, 400])
def test_a_row_takes_under_200_evaluations(model_of, width):
    seen = []
    model = model_of(rows := normal(100, width), lambda x: seen.append(len(x)) or x[:, 0])
    effects_table(model, rows[:1])
    seen.clear()
    effects_table(model, rows[:10])
    assert sum(seen) < 10 * 200


def test_the_reference_holds_no_row_of_the_table(model_of):
    rows = normal(30, 4).astype(np.float32)
    quantiles = model_of(rows, tangled).profile.quantiles
    assert not (quantiles[:, None] == rows.to_numpy()).all(axis=2).any()


@pytest.fixture(scope="module")
def customers():
    random, size = np.random.default_rng(0), 700
    X = pd.DataFrame(
        {
            "note": "the same",
            "base": random.normal(size=size),
            "age": random.integers(18, 80, size),
            "plan": random.choice(["=trial()", "gold", "plain"], size, p=[0.2, 0.4, 0.4]),
            "town": random.choice(["Bonn", "Graz", None], size),
        },
        index=np.arange(size) * 3,
    )
    log_odds = 4 * (X["plan"] == "=trial()") - (X["age"] - 40) / 10 - 2
    y = np.where(log_odds + random.logistic(size=size) > 0, "left", "stayed")
    return X, FewShiftClassifier(recipes=["logistic", "trees"]).fit(X, y)


def test_a_fitted_blend_names_the_true_causes(customers):
    X, classifier = customers
    table = classifier.explain(X[:100].iloc[:, ::-1])
    assert list(table) == [*X, "base_"] and table.index.equals(X.index[:100])
    np.testing.assert_allclose(table.sum(axis=1), logit(classifier.predict_proba(X[:100])[:, 0]))
    assert table["plan"][X["plan"] == "=trial()"].min() > 1 and table["age"].corr(X["age"]) < -0.9
    importances = pd.Series(classifier.feature_importances_, X.columns)
    assert importances[["age", "plan"]].sum() > 0.85 and importances["note"] == 0
    assert importances.sum() == pytest.approx(1)


def test_reasons_give_the_users_own_cells(customers):
    X, classifier = customers
    rows = X[:2].assign(age=[41, np.nan], plan=["=trial()", "new"], town=None)
    table = answer(classifier._model, rows, reasons="9").table
    assert list(table)[3:6] == ["reason_1", "reason_1_value", "reason_1_effect"]
    assert len(table.columns) == 3 + 3 * 4 and table.index.equals(rows.index)
    first, second = (
        {row[f"reason_{n}"]: row[f"reason_{n}_value"] for n in range(1, 5)}
        for row in table.to_dict("records")
    )
    assert next(iter(first.items())) == ("plan", "=trial()") and first["age"] == "41"
    assert (second["age"], second["town"], second["plan"]) == (None, None, "new")
    assert table["reason_1_effect"][0] == pytest.approx(classifier.explain(rows)["plan"][0])
    unnamed = answer(classifier._model, rows.to_numpy(), reasons=9).table
    assert unnamed.set_axis(rows.index).equals(table)
    assert list(answer(classifier._model, rows[:0], reasons=9).table) == list(table)


def test_a_column_that_the_model_does_not_read_may_be_absent(model_of):
    model = model_of(rows := normal(100, 3), lambda x: x[:, 0] - x[:, 2], unread=["x1"])
    assert not assert_adds_up(model, rows.drop(columns="x1"))["x1"].any()


@pytest.mark.parametrize("count", [-1, 1.5, "many", True])
def test_a_wrong_count_of_reasons_is_refused(customers, count):
    with pytest.raises(InputError, match="`reasons` is"):
        answer(customers[1]._model, customers[0], reasons=count)


def test_a_model_of_format_1_is_explained():
    folder = TESTS / "flows/stored/format-1"
    model, rows = load_model(folder / "model/data/fewshift"), pd.read_csv(folder / "rows.csv")
    assert list(assert_adds_up(model, rows)) == [*model.schema.inputs, "base"]


def test_the_nine_quantiles_of_format_1_explain_as_a_hundred_do():
    rows = normal(2000, 4).assign(x1=lambda x: np.exp(x.x1 / 2), x2=lambda x: 3.0 * (x.x2 > 1))
    labels = rows.sum(axis=1) + np.random.default_rng(1).logistic(size=2000) > 2
    model = FewShiftClassifier(recipes=["logistic"]).fit(rows, labels)._model
    structure, arrays = pack(model)
    first = unpack(json.dumps(json.loads(structure) | {"format": 1}), arrays)
    assert not np.array_equal(first.profile.quantiles, model.profile.quantiles)
    tables = [effects_table(m, rows[:9]) for m in (model, first)]
    assert (tables[0] - tables[1]).abs().max().max() < 0.15
