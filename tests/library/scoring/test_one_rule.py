"""After any sequence of runs, every input row has exactly one answer, or is listed and alerted."""

import os
import uuid
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from fewshift.pyfunc import answer
from fewshift.scoring.set_aside import SetAsideList

# For a longer search, set this to a larger number.
SEEDS = range(int(os.environ.get("FEWSHIFT_TEST_SEEDS", "1")))
# Each kind of id: how a number is made one, and the ways in which an export may spell that.
SPELLINGS = {
    "numbers": (lambda n: n, [int, float, str, "{}.0".format]),
    "uuids": (
        lambda n: uuid.UUID(int=n * 0xABCDEF),
        [str, lambda u: u.hex.upper(), "{{{}}}".format],
    ),
}
ODD_IDS = [None, "ref", "REF", "réf", "a\0b", "x" * 3000]


@pytest.fixture(
    params=[
        "disk",
        "sqlite",
        pytest.param("postgres", marks=pytest.mark.slow),
        pytest.param("mysql", marks=pytest.mark.slow),
    ]
)
def office(request, office, connect):
    """An office for each output. They take turns at the kinds of rows, so one seed covers all."""
    office.turn = request.param_index
    if request.param != "disk":
        connect(request.param)
        office.keys["output"] = {"url_env": "OUT", "table": f"t{uuid.uuid4().hex}"}
    return office


def save(rows, file):
    rows = rows.drop(columns="true_id", errors="ignore")
    if file.suffix == ".csv":
        rows.to_csv(file, index=False)
    else:
        mixed = rows.select_dtypes(object, exclude="str").columns
        rows.astype(dict.fromkeys(mixed, "str")).to_parquet(file, index=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_with_an_id(office, seed):
    kind = list(SPELLINGS)[(seed + office.turn) % 2]
    rng, folder, (make, spellings) = np.random.default_rng(seed), office.folder(), SPELLINGS[kind]
    files, answered, listed, told = {}, {}, set(), {}
    true_ids = {odd: odd for odd in ODD_IDS}
    steps = ["new", *rng.permutation(["again", "restart", "correct", "odd", "move", "kill", "new"])]
    for night, step in enumerate(steps):
        rows = office.claims(8, 10 * night).assign(true_id=np.arange(8) + 10 * night + 1)
        old = list(files.values())[rng.integers(len(files))] if files else rows
        if step in ("again", "correct", "restart"):
            rows = (rows if step == "restart" else old).assign(true_id=old["true_id"])
        if step == "correct":
            rows.loc[7, "amount"] = night
        spell = spellings[rng.integers(len(spellings))] if night else spellings[0]
        ids = [spell(make(true)) if isinstance(true, int) else true for true in rows["true_id"]]
        rows["claim"] = pd.Series(ids)
        if step == "odd":
            rows = rows.astype(dict.fromkeys(["claim", "true_id", "amount"], object))
            rows.loc[:5, "claim"] = rows.loc[:5, "true_id"] = ODD_IDS
            rows.loc[6, "amount"] = "lost"
        if step == "move":
            files.pop(gone := next(iter(files))), gone.unlink()
        suffix = (
            rng.choice([".csv", ".parquet"]) if "a\0b" not in set(rows["claim"]) else ".parquet"
        )
        save(files.setdefault(file := folder / f"{night}{suffix}", rows), file)
        if step == "kill":
            office.prepare()
            continue

        run = office.score()
        true_ids |= {str(spell(make(n))): n for n in range(1, 100) for spell in spellings}
        stored = office.answers()
        now = dict(
            zip(stored["claim"].astype(str).map(true_ids), stored["probability_1"], strict=True)
        )
        assert len(now) == len(stored) == len(answered) + run.scored
        assert answered.items() <= now.items()
        answered, aside, unanswered = now, run.ledger.set_aside, {}
        inputs, firsts = pd.concat(files.values()), {}
        has_answer = inputs["true_id"].isin(answered) & (inputs["amount"] != "lost")
        sound_ids = set(inputs["true_id"][has_answer])
        for file, rows in files.items():
            sound = rows.assign(amount=pd.to_numeric(rows["amount"], errors="coerce"))
            own = answer(office.champion.model, sound).table["probability_1"]
            for at, true in enumerate(rows["true_id"]):
                first = firsts.setdefault(true, (file, at)) == (file, at)
                is_corrected = first and true in sound_ids and np.isnan(sound["amount"][at])
                if not is_corrected and answered.get(true) != pytest.approx(own[at], rel=1e-9):
                    place = f"line {at + 2}" if file.suffix == ".csv" else f"row {at + 1}"
                    unanswered[f"{place} of {file}"] = true, own[at]
        assert sorted(aside["place"]) == sorted(unanswered)
        listing = SetAsideList(office.root / "set_aside.csv", told)
        findings, told = listing.write(aside), listing.record(aside) or told
        assert sum(found.rows for found in findings) == len(unanswered)
        if set(unanswered.values()) - listed:
            assert "alert" in [found.severity for found in findings]
        listed = set(unanswered.values())
    run = office.score()
    again = SetAsideList(office.root / "set_aside.csv", told).write(run.ledger.set_aside)
    assert steps[-1] == "kill" or not (run.scored or "alert" in [found.severity for found in again])


@pytest.mark.parametrize("seed", SEEDS)
def test_without_an_id(office, seed):
    levels = (12, 10**9)[(seed + office.turn) % 2]
    rng, folder = np.random.default_rng(seed), office.folder()
    office.keys["id"], files, arrived = None, {}, Counter()

    def fresh():
        count = rng.integers(80, 120)
        amounts = rng.integers(levels, size=count)
        rows = pd.DataFrame({"amount": amounts, "region": rng.choice(["north", "south"], count)})
        arrived.update(rows.itertuples(index=False, name=None))
        return rows

    steps = [
        "new",
        *rng.permutation(["move", "append", "rename", "replace", "merge", "kill", "new"]),
    ]
    for night, step in enumerate(steps):
        file = folder / f"{rng.integers(10)}-{night}{rng.choice(['.csv', '.parquet'])}"
        old = list(files)[rng.integers(len(files))] if files else None
        kept = files[old] if step in ("append", "rename", "merge") else None
        if step in ("move", "rename", "merge"):
            files.pop(old), old.unlink()
        file = old if step in ("append", "replace") else file
        files[file] = kept if step == "rename" else pd.concat([kept, fresh()])
        save(files[file], file)
        if step == "kill":
            office.prepare()
        run = office.score()
        stored = office.answers()
        assert stored["row_key"].nunique() == len(stored) == arrived.total(), (step, run.scored)
    assert office.score().scored == 0
    rows = pd.DataFrame(arrived.elements(), columns=["amount", "region"])
    expected = answer(office.champion.model, rows).table["probability_1"]
    np.testing.assert_allclose(np.sort(stored["probability_1"]), np.sort(expected))
