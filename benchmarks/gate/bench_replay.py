"""Five batches of ageing gas sensors, dropped one by one into a folder that a schedule watches.

The first batch is labelled. Each later one has five labels a class, and its other rows score
whichever version is champion after the round.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd
from benchmarks.commands import FEWSHIFT, background, fewshift
from benchmarks.protocols import load
from lightgbm import LGBMClassifier
from sklearn.metrics import accuracy_score

from fewshift.registry.runs import last_run, read_json
from fewshift.registry.store import has_store, open_store
from fewshift_flows.settings import quieten_libraries

JOB = """
name: gas
watch: incoming
label: label
schedule: {interval: 45s}
promotion: {rule: fresh}
"""


def wait_for_version(here: Path, version: int) -> dict[str, Any]:
    for _ in range(600):
        time.sleep(2)
        run = last_run(open_store(here), "gas", having="version") if has_store(here) else None
        if run is not None and run.data.tags["version"] == str(version):
            return read_json(open_store(here), run.info.run_id, "summary.json")
    raise SystemExit((here / "background.log").read_text())


def run(folder: Path) -> dict[str, pd.DataFrame]:
    quieten_libraries()
    rounds, labelled = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        here = Path(scratch)
        (here / "incoming").mkdir()
        (here / "gas.yaml").write_text(JOB)

        def accuracy(model: str, truth: pd.Series) -> float:
            fewshift(here, "predict", model, "unlabelled.parquet", "--out", "out.parquet")
            return 100 * accuracy_score(truth, pd.read_parquet(here / "out.parquet")["prediction"])

        with background([FEWSHIFT, "schedule", "gas.yaml"], here):
            for number in range(1, 6):
                X, y = load(f"shift/gas/batch{number}")
                known = y.index.isin(y.groupby(y).sample(5, random_state=0).index) | (number == 1)
                batch = X.assign(
                    label=y.astype("Int64" if y.dtype.kind == "i" else str).where(known)
                )
                batch.to_parquet(here / "incoming" / f"batch{number}.parquet")
                summary = wait_for_version(here, number)
                labelled.append((X[known], y[known]))
                lightgbm = LGBMClassifier(class_weight="balanced", verbose=-1)
                lightgbm.fit(*(pd.concat(part) for part in zip(*labelled, strict=True)))
                if number == 1:
                    first = lightgbm
                    continue
                X, y = X[~known], y[~known]
                X.to_parquet(here / "unlabelled.parquet")
                rounds[f"batch {number}"] = {
                    "decision": summary["outcome"],
                    "evidence rows": summary["evidence"]["rows"],
                    "degraded": summary["degraded"],
                    "champion": accuracy("gas", y),
                    "that round's version": accuracy(f"gas/{number}", y),
                    "never retrained": accuracy("gas/1", y),
                    "LightGBM, never": 100 * first.score(X, y),
                    "LightGBM, every time": 100 * lightgbm.score(X, y),
                }
    return {"Accuracy on each batch's unlabelled rows, %": pd.DataFrame(rounds).T.infer_objects()}
