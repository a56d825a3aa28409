"""Moving the champion, by the gate and by hand, in a real store."""

import getpass
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from fewshift.errors import FewshiftError, InputError
from fewshift.gate.policy import Verdict, probation_fallback
from fewshift.jobs.workspace import Workspace
from fewshift.registry.inputs import gate_state, load_past
from fewshift.registry.promotion import deciding, promote, rollback, unpin
from fewshift.registry.pruning import prune
from fewshift.registry.state import read_model_state
from fewshift.registry.store import open_store
from fewshift.report.card import write_card
from fewshift.report.decide import decide
from fewshift.report.status import status_of

pytestmark = pytest.mark.slow
PASSES = Verdict(True, "It is better. It is on probation.", {"probation": True, "lead": 2.0})


@pytest.fixture(scope="module")
def three(tmp_path_factory, empty_store, add_version):
    """Versions 1 and 3 were promoted, and 2 was held."""
    root = shutil.copytree(empty_store, tmp_path_factory.mktemp("three") / "workspace")
    for promoted in (True, False, True):
        add_version(open_store(root), promote=promoted)
    return root


@pytest.fixture
def workspace(tmp_path, three):
    return shutil.copytree(three, tmp_path / "100% moved #2")


def later_history(store):
    return [(past.action, past.version) for past in read_model_state(store, "m").history[3:]]


def left_waiting(store, add_version):
    version = add_version(store, promote=False)
    with deciding(store, "m") as session:
        return session.apply(version, PASSES, approval="manual")


def test_rollback_walks_back_through_the_champions_and_pins(store):
    assert promote(store, "m", 2, "A hunch.").previous == 3
    assert [rollback(store, "m").champion for _ in range(2)] == [3, 1]
    with pytest.raises(InputError, match="no earlier champion"):
        rollback(store, "m")
    assert later_history(store) == [("promoted", 2), ("rolled_back", 3), ("rolled_back", 1)]
    assert gate_state(read_model_state(store, "m"), 4, {}, force=True).pinned == 1
    assert not unpin(store, "m").pinned
    assert gate_state(read_model_state(store, "m"), 4, {}, force=True).pinned is None
    with pytest.raises(InputError, match="no version 9"):
        promote(store, "m", 9)


def test_an_alias_moved_in_mlflow_is_respected_and_recorded(store):
    store.client.set_registered_model_alias("m", "champion", "2")
    assert status_of(store, "m")["champion"] == load_past(store, "m").state.champion == 2
    promote(store, "m", 3)
    assert later_history(store) == [("moved", 2), ("promoted", 3)]
    assert rollback(store, "m").champion == 2


def test_a_removed_or_damaged_champion_is_an_error_not_a_vacancy(store, workspace):
    store.client.delete_registered_model_alias("m", "champion")
    with pytest.raises(FewshiftError, match="fewshift promote m"):
        load_past(store, "m")
    run_id = promote(store, "m", 3) and store.client.get_model_version("m", 3).run_id
    next(workspace.glob(f"mlruns/artifacts/m/{run_id}/**/arrays.npz")).write_bytes(b"")
    with pytest.raises(FewshiftError, match="Version 3 of m cannot be loaded"):
        load_past(store, "m")
    assert "cannot answer" in status_of(store, "m")["alerts"][0]
    shutil.rmtree(workspace / "mlruns" / "artifacts" / "m" / run_id)
    (alert,) = status_of(store, "m")["alerts"]
    assert "Version 3 of m cannot be loaded" in alert and "fewshift rollback m" in alert
    assert rollback(store, "m").champion == 1
    with pytest.raises(FewshiftError, match="cannot be loaded"):
        promote(store, "m", 3)


@pytest.mark.parametrize("alias_moved", [False, True])
def test_a_promotion_cut_short_counts_only_if_the_alias_moved(store, alias_moved):
    last = read_model_state(store, "m").history[-1]
    half = replace(last, number=4, version=2, champion=2, previous=3, pending=True)
    store.client.set_model_version_tag("m", "2", half.tag, half.to_json())
    if alias_moved:
        store.client.set_registered_model_alias("m", "champion", "2")
    promote(store, "m", 1)
    assert later_history(store) == [("promoted", 2)] * alias_moved + [("promoted", 1)]


def test_racing_runs_and_promotions_leave_one_true_history_in_a_moved_store(
    store, workspace, add_version
):
    with ThreadPoolExecutor(4) as pool:
        racers = [pool.submit(add_version, store) for _ in range(2)]
        racers += [pool.submit(promote, store, "m", version) for version in (1, 2, 1, 2)]
    assert all(racer.result() for racer in racers)
    state = read_model_state(store, "m")
    assert list(state.versions) == [1, 2, 3, 4, 5]
    assert [past.number for past in state.history] == list(range(1, 10))
    assert all(after.previous == before.champion for before, after in pairwise(state.history))
    assert state.history[-1].champion == state.champion
    assert all(v.source.startswith(workspace.as_uri()) for v in state.versions.values())


def test_a_newer_version_supersedes_one_that_waits_and_approval_starts_probation(
    store, workspace, add_version
):
    with pytest.raises(InputError, match="No version of m waits"):
        promote(store, "m", None)
    assert left_waiting(store, add_version).awaits
    state = read_model_state(store, "m")
    assert (state.champion, state.waiting, state.aliases["challenger"]) == (3, 4, 4)
    # It passed on these labels, which is no reason to hold the next version untested.
    same = dict.fromkeys(("fewshift.labels", "fewshift.settings"))
    assert gate_state(state, 5, same, force=False).tested is None

    left_waiting(store, add_version)
    assert store.client.get_model_version("m", 4).tags["Outcome"] == "superseded by 5"
    assert 5 not in prune(store, Workspace(workspace), "m", 0, 1, dry_run=True)["removed"]
    with pytest.raises(InputError, match=r"Version 5 of m waits.* superseded version 4\. Name"):
        promote(store, "m", None)
    ruling = promote(store, "m", 5, "Read the card.")
    assert (ruling.version, ruling.by, ruling.reason) == (5, getpass.getuser(), "Read the card.")
    state = read_model_state(store, "m")
    assert (state.waiting, probation_fallback(state.history)) == (None, 3)

    left_waiting(store, add_version)
    assert read_model_state(store, "m").superseded == []
    add_version(store, promote=False)  # between the two, nothing waits
    left_waiting(store, add_version)
    assert read_model_state(store, "m").superseded == [6]


def test_probation_sends_a_champion_back_while_another_waits(store, add_version):
    left_waiting(store, add_version)
    with deciding(store, "m") as session:
        session.send_back(1, Verdict(False, "It is worse."))
    assert (session.state.champion, session.state.waiting) == (1, 4)


def test_a_version_without_held_out_scores_has_a_card_but_no_thresholds(store, workspace):
    with pytest.raises(InputError, match=r"m/3 has no held-out scores.*--force"):
        decide(store, Workspace(workspace), "m")
    card = Path(write_card(store, Workspace(workspace), "m", 3)).read_text()
    assert "No person approved it" in card and "90% interval" in card
