"""Run benchmarks, print their tables, and log tables and plots to MLflow.

Every module ``SUBJECT/bench_NAME.py`` is a benchmark. Its ``run(folder)`` returns tables by title
and saves its plots in the folder.
"""

import argparse
import os
import platform
import re
from importlib import import_module
from pathlib import Path

import pandas as pd

HERE = Path(__file__).parent
MODULES = {
    path.stem.removeprefix("bench_"): f"benchmarks.{path.parent.name}.{path.stem}"
    for path in sorted(HERE.glob("*/bench_*.py"))
}


def log(name: str, tables: dict[str, pd.DataFrame], folder: Path) -> None:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient
    from mlflow.entities import Metric

    local = "MLFLOW_TRACKING_URI" not in os.environ
    client = MlflowClient(f"sqlite:///{folder.parent}/mlflow.db" if local else None)
    known = client.get_experiment_by_name("benchmarks")
    location = (folder.parent / "artifacts").as_uri() if local else None
    experiment = known.experiment_id if known else client.create_experiment("benchmarks", location)
    tags = {"cores": str(os.cpu_count()), "platform": platform.platform()}
    run = client.create_run(experiment, run_name=name, tags=tags).info
    figures = {
        re.sub(r"[^\w \-]+", "_", f"{title} - {row} - {column}")[:250]: float(value)
        for title, table in tables.items()
        for column, cells in table.select_dtypes("number").items()
        for row, value in cells.dropna().items()
    }
    metrics = [Metric(key, value, run.start_time, 0) for key, value in figures.items()]
    for start in range(0, len(metrics), 1000):
        client.log_batch(run.run_id, metrics=metrics[start : start + 1000])
    client.log_artifacts(run.run_id, str(folder))
    client.set_terminated(run.run_id)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(MODULES)}")
    parser.add_argument("--out", type=Path, default=HERE / "results")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(MODULES):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")
    for name in arguments.names or MODULES:
        folder = arguments.out.resolve() / name
        folder.mkdir(parents=True, exist_ok=True)
        tables = import_module(MODULES[name]).run(folder)
        text = "".join(
            f"\n{title}\n{table.round(3).to_string()}\n" for title, table in tables.items()
        )
        (folder / "tables.txt").write_text(text, encoding="utf-8")
        print(text, flush=True)
        log(name, tables, folder)


if __name__ == "__main__":
    main()
