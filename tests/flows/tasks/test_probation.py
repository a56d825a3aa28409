import pytest

from fewshift.errors import FewshiftError
from fewshift.gate.policy import Verdict
from fewshift.registry.history import versions_needed
from fewshift.registry.promotion import Session
from fewshift.registry.state import read_model_state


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
    needed = versions_needed(read_model_state(desk.store, "m").history, rollbacks=0)
    assert needed == {2: "it is the champion", 1: "probation may restore it"}

    desk.save(desk.table(90, seed=2, first_id=2000), "target.csv")
    undone = desk.train(**keys, target="target.csv")
    assert (undone["rollback"]["from"], undone["rollback"]["to"]) == (2, 1)
    assert "failed its probation" in undone["alerts"][0] and undone["health"]["version"] == 1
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
