"""What a sample of one row in twenty costs the default model, on a table that does fit."""

import tempfile
from pathlib import Path

import pandas as pd
from benchmarks.scaling.bench_larger_than_memory import scores, table

from fewshift.jobs.ingest import ingest
from fewshift.jobs.job import Job
from fewshift.training.dataset import build_dataset
from fewshift.training.outcome import Outcome
from fewshift.training.train import train

ROWS, SHARE = 400_000, 20


def trained(path: Path, max_rows: int | None) -> Outcome:
    keys = {"label": "label", "id": "id", "metric": "average_precision", "settle_seconds": 0}
    job = Job(name="m", source=str(path), max_rows=max_rows, **keys)
    dataset = build_dataset(ingest(job).source.frame, None, job.roles)
    return train(dataset, job.settings(None))


def run(folder: Path, rows: int = ROWS) -> dict[str, pd.DataFrame]:
    whole, later, found = table(rows, 1)[0], table(300_000, 0)[0], {}
    with tempfile.TemporaryDirectory() as scratch:
        all_rows, drawn = Path(scratch, "all.parquet"), Path(scratch, "drawn.parquet")
        whole.to_parquet(all_rows)
        whole.sample(rows // SHARE, random_state=0).to_parquet(drawn)
        for name, path, max_rows in (
            ("fewshift's sample", all_rows, rows // SHARE),
            ("a plain sample as large", drawn, None),
            ("every row", all_rows, None),
        ):
            outcome = trained(path, max_rows)
            chances = outcome.model.predict(later)[0].probabilities[:, 1]
            found[name] = scores(later["label"], chances) | {
                "its own estimate": outcome.estimate.value
            }
            print(name, found[name], flush=True)
    return {f"Trained on {rows:,} x 30, scored on 300,000 new rows": pd.DataFrame(found).T}
