"""What `prune` removes, and what must survive it."""

import json
import shutil

import pytest
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from fewshift.errors import InputError
from fewshift.jobs.workspace import Workspace
from fewshift.registry.life import checks_and_decisions
from fewshift.registry.ownership import own_from
from fewshift.registry.promotion import promote, rollback
from fewshift.registry.pruning import prune
from fewshift.registry.runs import last_run, parent_run, runs_of_kind
from fewshift.registry.state import packed_tags, read_model_state
from fewshift.registry.store import open_store
from fewshift.registry.versions import load_version
from fewshift.report.status import status_of


@pytest.fixture(scope="module")
def eight_versions(tmp_path_factory, empty_store, add_version):
    """1, 3 and 4 were champions. 2 and 5 to 8 were held, and 6 spent the second look at 4."""
    root = shutil.copytree(empty_store, tmp_path_factory.mktemp("eight") / "workspace")
    store = open_store(root)
    for number in range(1, 9):
        tested = {"evidence": {"rows": 9}, "look": number - 4} if number in (5, 6) else {}
        add_version(store, promote=number in (1, 3, 4), **tested)
        report = Workspace(root).report("m", f"version-{number}")
        report.parent.mkdir(parents=True, exist_ok=True)
        report.write_text("<p>")
        if number == 2:
            for tags in ({}, {"watched_files.json": 1}):
                with parent_run(store, "m", "unchanged") as run:
                    run.log(tags=tags)
    return root


@pytest.fixture
def workspace(tmp_path, eight_versions):
    return shutil.copytree(eight_versions, tmp_path / "a copy")


def pruned(workspace, keep=1, rollbacks=1, dry_run=False):
    store = open_store(workspace)
    return prune(store, Workspace(workspace), "m", keep, rollbacks, dry_run=dry_run)


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.name != "life-a.json")
    return {path: path.stat().st_size for path in found if path.suffix not in (".db", ".lock")}


def test_the_plan_is_what_happens_and_the_gate_forgets_nothing(store, workspace, eight_versions):
    before, on_disk = status_of(store, "m"), files(workspace)
    original = files(eight_versions)
    plan = pruned(workspace, dry_run=True)
    assert (status_of(store, "m"), files(workspace)) == (before, on_disk)
    assert (plan["removed"], plan["runs"], plan["reports"]) == ([1, 2, 5, 7], 5, 4)

    assert pruned(workspace) == plan | {"dry_run": False}
    assert sum(on_disk.values()) - sum(files(workspace).values()) == plan["bytes"] > 0
    assert files(eight_versions) == original
    state = read_model_state(store, "m")
    assert list(state.versions) == [3, 4, 6, 8]
    assert (state.looks(4), state.last_judged) == (2, 8)
    assert status_of(store, "m")["history"] == before["history"]
    for version in state.versions:
        load_version(store, "m", version)
    experiment = [store.experiment_id("m")]
    assert len(store.client.search_logged_models(experiment)) == 4
    for kind, count in (("flow", 5), ("recipe", 4)):
        assert (
            len(store.client.search_runs(experiment, f"tags.fewshift.kind = '{kind}'", 3)) == count
        )
    assert last_run(store, "m", having="watched_files.json") is not None
    assert pruned(workspace)["runs"] == 0
    assert rollback(store, "m").champion == 3


def test_aliases_copies_and_further_rollbacks_keep_their_versions(store, workspace):
    store.client.set_registered_model_alias("m", "shadow", "2")
    shared = store.client.get_model_version("m", "5")
    store.client.create_registered_model("production")
    store.client.create_model_version("production", shared.source, shared.run_id)
    plan = pruned(workspace, keep=0, rollbacks=2)
    reasons = {kept["version"]: kept["reason"] for kept in plan["kept"]}
    assert plan["removed"] == [7]
    assert "rollback" in reasons[1] and "shadow" in reasons[2] and "'production'" in reasons[5]
    load_version(store, "production", 1)


def test_the_history_survives_the_pruning_of_the_version_that_archived_it(store, workspace):
    pruned(workspace)
    for version in (6, 8):
        promote(store, "m", version)
    history = read_model_state(store, "m").history
    assert pruned(workspace)["removed"] == [3, 4]
    assert read_model_state(store, "m").history == history
    assert rollback(store, "m").number == len(history) + 1 == 11


def test_the_life_outlasts_the_deletion_by_hand_of_the_version_that_archived_it(store, workspace):
    before = checks_and_decisions(store, read_model_state(store, "m"))
    pruned(workspace)
    store.client.delete_model_version("m", "3")
    promote(store, "m", 8)
    assert pruned(workspace)["removed"] == [6]
    checks, decisions = checks_and_decisions(store, read_model_state(store, "m"))
    assert (checks, decisions[:-1]) == before


def test_without_the_alias_the_last_champion_and_the_one_before_it_stay(store, workspace):
    store.client.delete_registered_model_alias("m", "champion")
    assert pruned(workspace, dry_run=True)["removed"] == [1, 2, 5, 7]


def test_a_long_history_is_packed_into_tags_that_every_database_holds():
    decisions = {
        f"fewshift.decision.{n:05d}": json.dumps({"reason": "é" * 300}) for n in range(500)
    }
    tags = dict(packed_tags(decisions))
    assert max(len(text.encode()) for text in tags.values()) <= 65_535
    assert {
        key: text for tag in tags.values() for key, text in json.loads(tag).items()
    } == decisions


def test_a_copy_named_by_the_tracking_uri_loses_its_own_files_alone(workspace, store, monkeypatch):
    copy = shutil.copytree(workspace / "mlruns", workspace.parent / "backup" / "mlruns")
    original, copied = files(workspace), files(copy)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{copy}/mlflow.db")
    plan = pruned(workspace)
    assert plan["removed"] == [1, 2, 5, 7] and files(workspace) == original
    assert sum(copied.values()) - sum(files(copy).values()) == plan["bytes"] > 0


def test_a_copy_of_the_database_alone_neither_deletes_nor_writes(
    workspace, store, monkeypatch, add_version
):
    copy = shutil.copy(workspace / "mlruns" / "mlflow.db", workspace.parent / "copy.db")
    original = files(workspace)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{copy}")
    opened = open_store(workspace.parent)
    for change in (lambda: pruned(workspace.parent), lambda: add_version(opened)):
        with pytest.raises(InputError, match="belong to the store there"):
            change()
    assert files(workspace) == original
    assert len(read_model_state(opened, "m").versions) == 8


@pytest.mark.parametrize("address", ["staging.db", "production.db"])
def test_a_restored_copy_deletes_only_what_it_wrote_to_a_shared_bucket(
    tmp_path, empty_store, add_version, monkeypatch, address
):
    """The copy has an address of its own, or takes that of an original which has gone on."""

    def opened(name):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / name}")
        return open_store(tmp_path)

    def pruning(store, **flags):
        return prune(store, Workspace(tmp_path), "m", 1, 1, **{"dry_run": False} | flags)

    def models():
        return set((tmp_path / "bucket").rglob("MLmodel"))

    shutil.copy(empty_store / "mlruns" / "mlflow.db", tmp_path / "production.db")
    original = opened("production.db")
    original.client.create_experiment("m", (tmp_path / "bucket").as_uri())
    add_version(original, promote=False)
    backup = (tmp_path / "production.db").read_bytes()
    add_version(original, promote=False)
    theirs = models()

    (tmp_path / address).write_bytes(backup)
    copy = opened(address)
    for _ in range(2):
        add_version(copy, promote=False)
    plan = pruning(copy, dry_run=True)
    assert pruning(copy) == plan | {"dry_run": False}
    assert (plan["removed"], plan["runs"], len(models() - theirs)) == ([1, 2], 1, 2)
    assert theirs < models() and "--claim-files" in plan["warnings"][0]
    # `mlflow gc` would delete the files of a deleted run.
    assert len(runs_of_kind(copy, "m", "flow")) == 2

    last = (
        pruning(copy, claim_files=True)
        if copy.uri == original.uri
        else pruning(opened("production.db"))
    )
    assert (last["runs"], last["warnings"], len(theirs & models())) == (1, [], 2)


@pytest.mark.parametrize("refusal", [NotImplementedError(), MlflowException("Not implemented yet")])
def test_files_that_a_store_cannot_delete_are_not_reported_as_freed(
    workspace, monkeypatch, refusal
):
    def refuse(self, artifact_path=None):  # as MLflow's ADLS and DBFS stores do
        raise refusal

    with monkeypatch.context() as patch:
        patch.setattr(LocalArtifactRepository, "delete_artifacts", refuse)
        plan = pruned(workspace)
    assert (plan["removed"], plan["runs"], plan["bytes"]) == ([1, 2, 5, 7], 1, None)
    assert len(plan["files_left"]) == 8
    again = pruned(workspace)
    assert (again["runs"], again["files_left"]) == (4, []) and again["bytes"] > 0


@pytest.mark.parametrize("uri", ["databricks", "databricks://team", "databricks-uc"])
def test_databricks_is_refused_before_any_call(tmp_path, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(InputError, match="does not work with Databricks"):
        open_store(tmp_path)


@pytest.mark.slow
def test_files_in_azure_blob_storage_are_deleted(azure, store, add_version):
    import adlfs

    container = azure.removeprefix("az://")
    # The connection string sends every call to Azurite.
    store.client.create_experiment("blob", f"wasbs://{container}@tester.blob.core.windows.net/runs")
    own_from(store, "blob", 0)
    with parent_run(store, "blob", "without files"):
        pass
    for _ in range(2):
        add_version(store, "blob", promote=False)
    plan = prune(store, Workspace(store.folder.parent), "blob", 1, 1, dry_run=False)
    assert (plan["removed"], plan["runs"], plan["files_left"], plan["bytes"]) == ([1], 2, [], None)
    blobs = adlfs.AzureBlobFileSystem(skip_instance_cache=True).find(container)
    assert sum(name.endswith("MLmodel") for name in blobs) == 2  # version 2 and its logged model
    load_version(store, "blob", 2)
