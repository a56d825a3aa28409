"""The first run on a watched folder of 300 tiny files, beside one file of the same rows."""

import os
import tempfile
import time
from pathlib import Path

import pandas as pd
from benchmarks.flow.bench_flow_speed import tables
from benchmarks.measure import peak_gigabytes

FILES, ROWS_IN_A_FILE, COLUMNS = 300, 20, 10


def _measure() -> pd.DataFrame:
    from fewshift.jobs.job import Job
    from fewshift.jobs.workspace import Workspace
    from fewshift_flows.deploy.local_run import trainer
    from fewshift_flows.settings import quieten_libraries

    quieten_libraries()
    for variable in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL"):
        os.environ.pop(variable, None)
    rows = tables(FILES * ROWS_IN_A_FILE, 3 * COLUMNS)[0].iloc[:, -COLUMNS - 1 :]
    layouts = {"warm-up": (rows[:300], 1), "1 file": (rows, 1), f"{FILES} files": (rows, FILES)}
    figures = {}
    with tempfile.TemporaryDirectory() as scratch, trainer(Workspace(Path(scratch))) as train:
        for number, (title, (frame, files)) in enumerate(layouts.items()):
            (folder := Path(scratch, f"in-{number}")).mkdir()
            size = len(frame) // files
            for file in range(files):
                frame[file * size :][:size].to_csv(folder / f"{file}.csv", index=False)
            # One quick recipe, so that fitting does not hide what the files cost.
            keys = {
                "label": "label",
                "recipes": "lightgbm",
                "target_rows": 100,
                "settle_seconds": 0,
            }
            job = Job.model_validate({"name": f"m{number}", "watch": str(folder), **keys})
            wall, cpu = time.perf_counter(), time.process_time()
            train(job)
            figures[title] = time.perf_counter() - wall, time.process_time() - cpu
    return pd.DataFrame(figures, ["seconds", "CPU seconds"]).T.drop("warm-up")


def run(folder: Path) -> dict[str, pd.DataFrame]:
    # In a process of its own, because Prefect reads its settings once.
    runs, _ = peak_gigabytes(_measure)
    runs["CPU against 1 file"] = runs["CPU seconds"] / runs["CPU seconds"].iloc[0]
    return {"A first run, with the libraries loaded and Prefect started": runs}
