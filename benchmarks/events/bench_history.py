"""What history adds on the related families, and what it costs, through the commands."""

import json
import resource
import tempfile
from pathlib import Path

import pandas as pd
import yaml
from benchmarks.commands import fewshift
from benchmarks.protocols import DATA
from sklearn.metrics import roc_auc_score

RELATED = DATA / "related"


def cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(name: str, family: dict, folder: Path) -> dict[str, float]:
    """Train on the cases labelled before the split, given all events, and answer the later ones."""
    cases, split = pd.read_parquet(RELATED / name / "cases.parquet"), pd.Timestamp(family["split"])
    columns = ["id", family["key"], "date", *family["features"]]
    cases.loc[cases.label_date < split, [*columns, "label"]].to_parquet(folder / "train.parquet")
    (test := cases[cases.date >= split])[columns].to_parquet(folder / "test.parquet")
    events = {
        f"{entry['table']}_by_{entry['key']}": entry
        | {"table": str(RELATED / name / f"{entry['table']}.parquet")}
        for entry in family["events"]
    }
    job = {"source": "train.parquet", "label": "label", "id": "id", "time": "date"}
    job |= {"ignore": family["key"], "metric": "roc_auc", "settle_seconds": 0}
    figures = {}
    for kind, keys in (("flat", {}), ("history", {"events": events})):
        # In a workspace of its own, so that each pays for making one.
        (folder / "job.yaml").write_text(yaml.safe_dump({"name": kind, **job, **keys}))
        start = cpu_seconds()
        fewshift(folder, "train", "job.yaml", "--workspace", kind)
        figures[f"CPU seconds, {kind}"] = cpu_seconds() - start
        fewshift(folder, "predict", kind, "test.parquet", "--out", "out.csv", "--workspace", kind)
        answers = pd.read_csv(folder / "out.csv").probability_1
        figures[f"AUC, {kind}"] = 100 * roc_auc_score(test.label, answers)
    return figures


def run(_folder: Path) -> dict[str, pd.DataFrame]:
    figures = {}
    for name, family in json.loads((RELATED / "families.json").read_text()).items():
        with tempfile.TemporaryDirectory() as folder:
            for kind in ("flat", "history"):
                Path(folder, kind).mkdir()
            figures[name] = measure(name, family, Path(folder))
    table = pd.DataFrame(figures).T.sort_index(axis=1)
    table.loc["mean"] = table.mean()
    table["CPU ratio"] = table["CPU seconds, history"] / table["CPU seconds, flat"]
    return {"History from events": table}
