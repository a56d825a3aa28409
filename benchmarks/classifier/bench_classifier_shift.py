"""The default model on the shift protocol. Its peers are in ``shift_peers``."""

from pathlib import Path

import pandas as pd
from benchmarks.classifier.cached_fits import with_targets
from benchmarks.classifier.trials import by_family, record, variants

CONDITIONS = {"no target labels": False, "5 labels a class": True}


def run(
    folder: Path, seed: int = 0, conditions: dict[str, bool] = CONDITIONS
) -> dict[str, pd.DataFrame]:
    """Fit only the candidates: the baseline beside them would take longer, and change nothing."""
    tables, cache = {}, folder.parent / "cache"
    for condition, labelled in conditions.items():
        rows = pd.DataFrame(
            record(task, *variant)
            for task in with_targets(cache, "shift", seed, labelled=labelled)
            for variant in variants(task)
        )
        rows.to_csv(folder / f"{condition}.csv", index=False)
        tables[f"Balanced accuracy, {condition}"] = by_family(rows, "balanced_accuracy")
    return tables
