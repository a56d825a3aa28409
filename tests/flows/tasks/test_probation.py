from collections import Counter

import pytest

from fewshift.errors import FewshiftError
from fewshift.gate.policy import Verdict
from fewshift.jobs.workspace import Workspace
from fewshift.registry.promotion import Session
from fewshift.registry.pruning import prune
from fewshift.registry.state import read_model_state
from fewshift.tables.schema import Schema


def test_a_champion_that_fails_its_probation_is_sent_back_without_a_pin(desk):
    keys = {"source": "source.csv", "id": "id", "recipes": ["logistic"], "retrain_on": "shift"}
    keys["promotion"] = {"rule": "fresh"}
    desk.save(desk.table(45), "source.csv")
    desk.train(**keys)
    odd = desk.table(300, seed=1, first_id=1000)
    odd[["a", "b"]] = 2 - odd[["a", "b"]]
    desk.save(odd, "target.csv")
    promoted = desk.train("--force", **keys, target="target.csv")
    assert (promoted["champion"], promoted["rollback"]) == (2, None)
    metrics, figures = (
        desk.store.client.get_run(promoted["run_id"]).data.metrics,
        promoted["evidence"],
    )
    pair = [metrics[f"gate_{model}_score"] for model in ("challenger", "champion")]
    assert pair == [figures["challenger"], figures["champion"]] and metrics["gate_rows"] == 300
    pruned = prune(desk.store, Workspace(desk.root), "m", 0, 1, dry_run=True)
    assert 1 in [kept["version"] for kept in pruned["kept"]]

    desk.save(desk.table(90, seed=2, first_id=2000), "target.csv")
    undone = desk.train(**keys, target="target.csv")
    assert (undone["rollback"]["from"], undone["rollback"]["to"]) == (2, 1)
    alerts = [found["code"] for found in undone["findings"] if found["severity"] == "alert"]
    assert alerts[0] == "rolled_back" and undone["health"]["version"] == 1
    status = desk.json("status", "m")
    assert status["history"][2]["action"] == "rolled_back" and not status["pinned"]
    assert status["champion"] == undone["champion"] != 2


def test_nothing_is_written_once_the_lock_is_lost(trained):
    def lost():
        raise FewshiftError("Another process has taken the lock.")

    before = read_model_state(trained.store, "m")
    with pytest.raises(FewshiftError, match="taken the lock"):
        Session(trained.store, "m", lost).apply(2, Verdict(False, "Not better.", {"rows": 50}, 7))
    after = read_model_state(trained.store, "m")
    assert (after.aliases, after.looks(3), after.history) == (before.aliases, 0, before.history)
    assert after.versions[2].description == before.versions[2].description


def test_a_run_with_a_champion_reads_each_table_once_for_each_model(desk, monkeypatch):
    keys = {"source": "source.csv", "target": "target.csv", "id": "id", "segments": ["c"]}
    keys |= {"recipes": ["logistic"], "promotion": {"rule": "fresh"}}
    desk.save(desk.table(120), "source.csv")
    desk.save(desk.table(90, seed=1, first_id=1000), "target.csv")
    desk.train(**keys)
    # Another source gives the two models different schemas.
    desk.save(desk.table(150, seed=3), "source.csv")
    desk.save(desk.table(70, seed=2, first_id=2000), "target.csv")
    calls = {"encode": [], "fingerprints": []}

    def counting(method, sizes):
        def counted(schema, rows, *more):
            sizes.append(len(rows))
            return method(schema, rows, *more)

        return counted

    for name, sizes in calls.items():
        monkeypatch.setattr(Schema, name, counting(getattr(Schema, name), sizes))
    summary = desk.train(**keys)
    assert "champion" in summary["evidence"] and summary["health"]["score"]
    # The two samples are those on which the stored package is seen to answer as the model does.
    assert Counter(calls["encode"]) == {150: 2, 70: 2, 50: 2}
    assert Counter(calls["fingerprints"]) == {150: 2, 70: 2}
