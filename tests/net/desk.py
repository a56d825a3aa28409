"""A workspace as its user has it. Whatever is looked at goes into the recording."""

import hashlib
import json
import os
import re
import shlex
import sqlite3
import time
from contextlib import closing

import pandas as pd
import yaml
from click.testing import CliRunner

from fewshift_flows.cli import cli

from .recording import PRESENT, Exact

METRICS = re.compile(
    r"(balanced_)?accuracy|f1|precision|recall|roc_auc|average_precision|log_loss|brier|weight"
    r"|score(_low|_high|_chance)?|scored(_rarest)?_rows|(source|baseline)_score|threshold"
    r"|flag_rate|cost|labelled_rate|shift|(segment|shift)/.*|(served|rows|features|champion)_.*"
    r"|gate_(chance|rows|\w+_(score|brier|cost))|scored|flagged|set_aside"
)
PINNED_TAGS = re.compile(r"outcome|version|\w+\.digest")
PRESENT_TAGS = re.compile(r"headline|reason|outages|libraries|job\.(file|modified)|\w+\.origin")
RECIPE_PARAMETERS = ["recipe", "metric", "scored_on", "scaling", "selection", "keep", "adaptation"]
RECIPE_PARAMETERS += ["representation", "classifier"]


def checksum(values):
    return Exact(hashlib.sha256(json.dumps(list(values), default=str).encode()).hexdigest()[:12])


def summary(frame):
    """Each column's first cells, and enough of the rest to show a change in any of them."""
    columns = {}
    for name, cells in frame.items():
        values = cells.astype(object).where(cells.notna(), None).tolist()
        if name == "scored_at":
            columns[name] = PRESENT if cells.notna().all() else None
        elif cells.dtype.kind == "f":
            # The last figure changes when the rows change places.
            turning = cells * (pd.RangeIndex(len(cells)) % 3 - 1).to_numpy()
            figures = [cells.min(), cells.mean(), cells.max(), turning.sum() / len(cells) ** 0.5]
            columns[name] = {"first": values[:4], "figures": [float(x) for x in figures]}
        else:
            values = [None if value is None else Exact(value) for value in values]
            columns[name] = {"all": checksum(values)}
            if cells.nunique() <= 6:
                columns[name]["counts"] = dict(sorted(cells.value_counts().items()))
            else:
                columns[name]["first"] = values[:3]
    return {"rows": len(frame), "order": list(frame.columns), "columns": columns}


class Desk:
    def __init__(self, root, recording):
        self.root, self.recording = root, recording
        self.keys = {}

    def record(self, step, value):
        self.recording.add(step, value)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        # Commands wait for a file that has only just been written.
        os.utime(path, (time.time() - 60,) * 2)

    def save(self, name, frame):
        self.recording.columns |= set(frame.columns)
        parquet = name.endswith(".parquet")
        self.write(name, frame.to_parquet(index=False) if parquet else frame.to_csv(index=False))

    def database(self):
        return closing(sqlite3.connect(self.root / "warehouse.db", isolation_level=None))

    def insert(self, table, frame):
        self.recording.columns |= set(frame.columns)
        with self.database() as connection:
            frame.to_sql(table, connection, index=False, if_exists="append")

    def job(self, **keys):
        """Write job.yaml, with these keys beside those given before. None removes one."""
        usual = {"name": "m", "label": "verdict", "recipes": ["linear"], "settle_seconds": 0}
        self.keys |= keys
        given = {key: value for key, value in (usual | self.keys).items() if value is not None}
        self.write("job.yaml", yaml.safe_dump(given))

    def invoke(self, command):
        result = CliRunner().invoke(
            cli,
            ["--workspace", str(self.root), *shlex.split(command)],
            env={"WAREHOUSE": f"sqlite:///{self.root / 'warehouse.db'}", "LOGNAME": "tester"},
            catch_exceptions=False,
        )
        shown = f"{result.stdout}----- standard error\n{result.stderr}"
        self.recording.transcribe(f"fewshift {command} -> {result.exit_code}", shown)
        return result

    def json(self, command):
        """Run a command, and return its exit status and its JSON. Nothing is recorded."""
        result = self.invoke(f"{command} --json")
        printed = json.loads(result.stdout) if result.stdout.strip() else {}
        if "error" in printed:
            printed["error_names"] = Exact(self.recording.mentions(printed["error"]))
        return {"exit": result.exit_code} | printed

    def run(self, step, command, only=None):
        printed = self.json(command)
        kept = ["exit", "error", *only.split()] if only else printed
        self.record(step, {key: printed[key] for key in kept if key in printed})
        return printed

    def text(self, step, command):
        """Run a command for people, whose wording only the transcript keeps."""
        result = self.invoke(command)
        self.record(step, {"exit": result.exit_code, "prints": bool(result.stdout.strip())})

    def train(self, step, flags="", only=None, **keys):
        self.job(**keys)
        return self.run(step, f"train job.yaml {flags}", only)

    def table(self, step, frame):
        self.recording.transcribe(step, frame.head(30).to_csv(index=False))
        self.record(step, summary(frame))
        return frame

    def output(self, step, name):
        """Record a CSV file that a command wrote, its ids and classes as text."""
        names = pd.read_csv(self.root / name, nrows=0).columns
        figures = re.compile(r"probability_.*|reason_\d+_effect|selection_weight")
        kinds = {column: float if figures.fullmatch(column) else str for column in names}
        frame = pd.read_csv(self.root / name, dtype=kinds, keep_default_na=False, na_values=[""])
        return self.table(step, frame)

    def predict(self, step, arguments):
        if self.run(step, f"predict {arguments} --out answers.csv")["exit"] == 0:
            self.output(f"{step}: answers", "answers.csv")

    def contract(self, name="m"):
        text = (self.root / "data_contracts" / f"{name}.json").read_text(encoding="utf-8")
        self.recording.transcribe(f"contract {name}", text)
        suite = json.loads(text)
        rules = [[r["type"], r["kwargs"], r.get("severity")] for r in suite["expectations"]]
        return {"rules": rules, "meta": suite["meta"]["fewshift"]}

    @property
    def client(self):
        from mlflow import MlflowClient

        uri = f"sqlite:///{self.root / 'mlruns' / 'mlflow.db'}"
        return MlflowClient(uri, uri)

    def logged(self, step, run_id):
        """Record the documented metrics, tags and files of a run, and its recipes' runs."""
        run = self.client.get_run(run_id)
        tags = dict(sorted(run.data.tags.items()))
        children = self.client.search_runs(
            [run.info.experiment_id], f"tags.mlflow.parentRunId = '{run_id}'"
        )
        recipes = {
            child.data.params["recipe"]: {
                "parameters": [child.data.params.get(key) for key in RECIPE_PARAMETERS],
                "metrics": documented(child.data.metrics),
            }
            for child in sorted(children, key=lambda child: child.data.params["recipe"])
        }
        logged = {
            "status": run.info.status,
            "metrics": documented(run.data.metrics),
            "tags": {key: Exact(value) for key, value in tags.items() if PINNED_TAGS.fullmatch(key)}
            | {key: PRESENT for key in tags if PRESENT_TAGS.fullmatch(key)},
            "files": {file.path: True for file in self.client.list_artifacts(run_id)},
            "recipes": dict(list(recipes.items())[:2]),
            "recipe_runs": len(recipes),
        }
        self.recording.transcribe(step, json.dumps(tags, indent=1))
        self.record(step, logged)

    def registered(self, step):
        """Record the aliases, and the documented tags of every version."""
        versions = {}
        for version in self.client.search_model_versions("name = 'm'"):
            tags = version.tags
            versions[int(version.version)] = {
                **{key: tags.get(key) for key in ("metric", "scored_on", "model_id")},
                **{key: float(tags[key]) for key in ("score", "score_by_chance") if key in tags},
                "input_columns": Exact(tags.get("input_columns")),
                "derived_from": tags.get("fewshift.derived_from"),
            }
        aliases = self.client.get_registered_model("m").aliases
        aliases = sorted(f"{alias}={number}" for alias, number in aliases.items())
        self.record(step, {"aliases": aliases, "versions": dict(sorted(versions.items()))})


def documented(metrics):
    return {key: metrics[key] for key in sorted(metrics) if METRICS.fullmatch(key)}
