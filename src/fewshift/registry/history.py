"""TEMP."""


def versions_needed(
    history, rollbacks=1
):  # TEMP: use prune(store, workspace, name, 0, 1, dry_run=True)["kept"]
    raise NotImplementedError
