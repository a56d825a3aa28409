import json

import pandas as pd
import pytest

from fewshift.drift.outages import find_outages
from fewshift.jobs.contract import draft_contract, load_contract
from fewshift.jobs.validation import check_table
from fewshift.tables.inference import infer_schema
from fewshift.tables.names import Roles
from fewshift.tables.read import read_table

ROLES = Roles("label")


@pytest.fixture
def drafted(reviews, tmp_path):
    reviews(80).assign(stars=[1, 2, 3, 5] * 20).to_csv(tmp_path / "a.csv", index=False)
    table, path = read_table(tmp_path / "a.csv", None, ROLES), tmp_path / "reviews.json"
    draft_contract(
        path, "reviews", table, infer_schema(table.frame, ROLES), ROLES, ["complaint", "praise"]
    )
    return path, table


@pytest.mark.slow
def test_a_contract_takes_any_text_and_warns_of_gaps(drafted, reviews, tmp_path):
    contract, rows = load_contract(drafted[0]), reviews(40, "phones").assign(stars=2)
    assert contract.kinds["review"] == "text"
    rows.assign(review=["007", None] * 20).to_csv(tmp_path / "b.csv", index=False)
    table = read_table(tmp_path / "b.csv", None, Roles("label", types=contract.kinds))
    validation = check_table(contract, table, role="target")
    assert validation.passed
    assert [(w.columns, w.rows) for w in validation.warnings] == [(("review",), 20)]


def test_text_that_an_earlier_contract_set_aside_stays_out_until_it_is_listed(drafted):
    path, table = drafted
    suite = json.loads(path.read_text())
    suite["meta"]["fewshift"] |= {"format": 2, "set_aside": {"review": "free-text"}}
    suite["expectations"][1]["kwargs"]["column_set"].remove("review")
    del suite["meta"]["fewshift"]["columns"]["review"]
    path.write_text(json.dumps(suite))
    assert load_contract(path).roles_for(table.frame, ROLES).ignore == ("review",)
    suite["expectations"][1]["kwargs"]["column_set"].append("review")
    path.write_text(json.dumps(suite))
    schema = infer_schema(table.frame, load_contract(path).roles_for(table.frame, ROLES))
    assert schema.columns[0].kind == "text"


@pytest.mark.parametrize(
    ("cells", "kinds"),
    [
        ([None] * 40, ["gaps"]),
        (["[removed]"] * 40, ["stuck"]),
        ([f"das Telefon Nummer {n} ist kaputt" for n in range(40)], ["words"]),
        ([], []),
    ],
)
def test_an_outage_in_the_newest_texts_is_found(reviews, adapted, cells, kinds):
    rows = pd.DataFrame({"review": [*reviews(300, "phones", seed=5).review, *cells]})
    model = adapted._model
    values = model.schema.encode(rows).values
    outages = find_outages(model.monitor, rows, values.__getitem__, in_order=True)
    assert [outage.kind for outage in outages] == kinds
