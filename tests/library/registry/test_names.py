"""Finding versions, and leaving other people's models alone."""

import pytest
import sqlalchemy

from fewshift.errors import InputError
from fewshift.jobs.workspace import Workspace
from fewshift.registry.promotion import promote, rollback, unpin
from fewshift.registry.pruning import prune
from fewshift.registry.state import claim_name, find_version, resolve


def bare_versions(store, name, count, tags=None):
    store.client.create_registered_model(name, tags)
    for _ in range(count):
        store.client.create_model_version(name, "s3://bucket/model")
    store.client.set_registered_model_alias(name, "champion", "1")


@pytest.mark.parametrize("wanted", ["champion", "absent", 2, 99])
def test_a_look_up_reads_no_other_version(store, wanted):
    from mlflow.store.model_registry.dbmodels.models import SqlModelVersion

    bare_versions(store, "m", 5, {"fewshift": "true"})
    loaded = []

    def count(version, _context):
        loaded.append(version.version)

    sqlalchemy.event.listen(SqlModelVersion, "load", count)
    try:
        found = find_version(store, "m", wanted).version
    except InputError as error:
        found = str(error).partition(".")[0]
    finally:
        sqlalchemy.event.remove(SqlModelVersion, "load", count)
    answers = {"champion": 1, "absent": "m has no absent", 2: 2, 99: "m has no version 99"}
    assert found == answers[wanted] and len(set(loaded)) <= 1


def test_what_is_absent_is_named(store):
    bare_versions(store, "m", 2, {"fewshift": "true"})
    assert resolve(store, "m", None) == 2
    for name, wanted, message in [
        ("n", "champion", "No model is named 'n'"),
        ("n", 1, "No model is named 'n'"),
        ("n", None, "No model is named 'n'"),
        ("m", 0, "no version 0"),
        ("m", 10**30, "no version 1000"),
        ("m", "best", "its newest version is m/2"),
    ]:
        with pytest.raises(InputError, match=message):
            resolve(store, name, wanted)


def test_a_model_made_again_differs_from_the_deleted_one(store, add_version):
    add_version(store)
    old = find_version(store, "m", "champion")
    store.client.delete_registered_model("m")
    add_version(store)
    new = find_version(store, "m", "champion")
    assert new.version == old.version
    assert new.creation_timestamp != old.creation_timestamp and new.run_id != old.run_id


@pytest.mark.parametrize("polluted", [False, True])
def test_a_colleagues_model_is_never_written_to(store, workspace, polluted):
    """An earlier release may already have added a version of its own to it."""
    bare_versions(store, "theirs", 1)
    if polluted:
        store.client.create_model_version("theirs", "s3://b/m", tags={"fewshift.inputs": "x"})
    before = (workspace / "mlruns" / "mlflow.db").read_bytes()
    for attempt in (
        lambda: claim_name(store, "theirs"),
        lambda: promote(store, "theirs", 1),
        lambda: rollback(store, "theirs"),
        lambda: unpin(store, "theirs"),
        lambda: prune(store, Workspace(workspace), "theirs", 0, 1, dry_run=False),
    ):
        with pytest.raises(InputError, match=r"not made by fewshift.*incumbent: models:/theirs"):
            attempt()
    assert (workspace / "mlruns" / "mlflow.db").read_bytes() == before
