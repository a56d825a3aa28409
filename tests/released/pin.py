"""Pin what the installed fewshift stores, with its answers: ``python tests/released/pin.py FOLDER``.

Run it once for each release, into a new folder. The tests open every folder with today's code.
"""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy import sparse
from sklearn.base import is_classifier

import fewshift
from fewshift import EventAggregator, FewShiftClassifier
from fewshift.formats import FORMATS
from fewshift.model.storage import save_model

JOB = {
    "format": FORMATS["job"],
    "name": "kept",
    "source": "source.csv",
    "label": "label",
    "id": "id",
    "settle_seconds": 0,
    "recipes": ["logistic", "kernel", "trees"],
    "decision": {"recall": 0.9},
    "segments": ["ward"],
    "schedule": {"interval": "7d"},
    "score": {"input": "rows.csv", "output": "scored", "schedule": {"interval": "1d"}},
}
WITH_EVENTS = {
    "name": "visited",
    "time": "seen",
    "events": {"visits": {"table": "visits.csv", "key": "id", "time": "seen", "lag": "1d"}},
    "score": {"input": "rows.csv", "output": "audited", "audit": 0.2},
}


def patients(rows, first, offset=0):
    """Numbers with gaps, a category and a date. ``offset`` moves the two columns that tell most."""
    rng = np.random.default_rng(first)
    ill = np.arange(rows) % 3 == 0
    values = rng.normal(size=(rows, 3)) + np.outer(ill, [3, 2, 0]) + [offset, offset, 0]
    frame = pd.DataFrame(values.round(3), columns=list("abc"))
    frame.loc[::11, "b"] = np.nan
    frame.insert(0, "id", [f"r{first + row}" for row in range(rows)])
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 365, rows), "D")
    return frame.assign(
        ward=rng.choice(["north", "south", "east"], rows),
        seen=days.strftime("%F"),
        label=np.where(ill, "ill", "well"),
    )


def visits():
    """Events of the patients, in the year of their rows and the one before."""
    rng, firsts = np.random.default_rng(0), (0, 1000, 2000)
    ids = [f"r{first + row}" for first in firsts for row in range(120) for _ in range(5 - row % 3)]
    times = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 17_520, len(ids)), "h")
    kinds, pulses = rng.choice(["planned", "urgent"], len(ids)), rng.normal(70, 9, len(ids))
    return pd.DataFrame({"id": ids, "seen": times, "kind": kinds, "pulse": pulses.round()})


def counts(rows, first, offset=0):
    """Three classes of counts, which differ in the columns that they favour."""
    rng = np.random.default_rng(first)
    label = np.arange(rows) % 3
    rates = 0.3 + offset / 20 + 4 * (np.arange(24) % 3 == label[:, None])
    return pd.DataFrame(rng.poisson(rates)).add_prefix("c").assign(label=label)


def tickets(rows, first, offset=0):
    """A text, a list and a timestamp whose hour tells. ``offset`` brings other words."""
    rng = np.random.default_rng(first)
    urgent = np.arange(rows) % 2 == 0
    words = [["invoice", "question", "thanks"], ["outage", "broken", "failing"]]
    fillers = ["please", "our", "the", "today", "again", "team", "phone" if offset else "mail"]
    hours = 24 * np.arange(first, first + rows) + np.where(urgent, 2, 14) + rng.integers(0, 6, rows)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h")
    return pd.DataFrame(
        {
            "text": [
                " ".join([*rng.choice(fillers, 6), rng.choice(words[int(u)])]) for u in urgent
            ],
            "load": (rng.normal(size=(rows, 3)) + urgent[:, None]).round(3).tolist(),
            "opened": times.strftime("%F %T"),
            "label": np.where(urgent, "urgent", "routine"),
        }
    )


def pin_estimators(folder):
    folder.mkdir()
    table = counts(90, 0)
    X, y = table.iloc[:, :6].to_numpy(float), table["label"].to_numpy() == 0
    target = counts(90, 1, 8).iloc[:, :6].to_numpy(float)
    answers = {"X": target[:20]}
    for name in fewshift.__all__:
        if not isinstance(kind := getattr(fewshift, name), type) or kind is EventAggregator:
            continue
        estimator = kind(recipes=["logistic", "kernel"]) if kind is FewShiftClassifier else kind()
        adapts = name.endswith(("Adapter", "Selector"))
        estimator.fit(X, y, **({"X_target": target} if adapts else {}))
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        for method in ["predict", "predict_proba"] if is_classifier(estimator) else ["transform"]:
            answers[f"{name}.{method}"] = getattr(estimator, method)(answers["X"])
    np.savez_compressed(folder / "answers.npz", **answers)
    rows = patients(60, 0)[["id", "seen"]]
    aggregator = EventAggregator(visits(), "id", "seen", lag="1d").fit(rows)
    (folder / "EventAggregator.pickle").write_bytes(pickle.dumps(aggregator))
    aggregator.transform(rows).to_parquet(folder / "EventAggregator.parquet")


MODELS = {
    "table": (patients, pd.DataFrame, {"decision": {"recall": 0.9}}),
    "counts": (counts, sparse.csr_matrix, {}),
    "text": (tickets, pd.DataFrame, {}),
    "encoder": (tickets, pd.DataFrame, {"text_model": "Xenova/all-MiniLM-L6-v2"}),
}


def pin_models(folder):
    """Store models that, with the earlier releases', hold every tag of the format."""
    for name, (make, form, options) in MODELS.items():
        source, target, rows = (
            make(*how).drop(columns="id", errors="ignore")
            for how in ((150, 0), (60, 200, 8), (20, 400, 8))
        )
        labels, some = source.pop("label"), target.pop("label").where(target.index < 24)
        model = FewShiftClassifier(**options).fit(form(source), labels, form(target), some)._model
        save_model(model, folder / name)
        rows = rows.drop(columns="label")
        rows.to_json(folder / name / "rows.json", orient="records")
        answers = vars(model.predict(form(rows))[0])
        np.savez(folder / name / "answers.npz", **answers, sparse=form is sparse.csr_matrix)


def pin_workspace(root):
    def run(*arguments):
        command = [sys.executable, "-m", "fewshift_flows", *arguments]
        subprocess.run(command, cwd=root, check=True)

    root.mkdir()
    patients(120, 0).to_csv(root / "source.csv", index=False)
    patients(90, 1000, 8).to_csv(root / "target.csv", index=False)
    patients(40, 2000, 8).drop(columns="label").to_csv(root / "rows.csv", index=False)
    for version, keys in ((1, {}), (2, {"target": "target.csv"})):
        (root / "kept.yaml").write_text(yaml.safe_dump(JOB | keys, sort_keys=False))
        run("train", "kept.yaml")
        run("predict", f"kept/{version}", "rows.csv", "--out", f"answers-{version}.csv")
    run("score", "kept.yaml")
    run("prune", "kept", "--keep", "1")
    visits().to_csv(root / "visits.csv", index=False)
    (root / "visited.yaml").write_text(yaml.safe_dump(JOB | WITH_EVENTS, sort_keys=False))
    run("train", "visited.yaml")
    run("score", "visited.yaml")


def deployment(root):
    """Return the job's deployment, as Prefect stores it."""
    from fewshift.jobs.job_file import load_job
    from fewshift.jobs.workspace import Workspace
    from fewshift_flows.deploy.servers import prefect_api

    with prefect_api(Workspace(root)) as server:
        from prefect import get_client

        from fewshift_flows.deploy.schedules import deploy

        server.ready()
        deploy([load_job(root / "kept.yaml", {})], Workspace(root), "pool")
        with get_client(sync_client=True) as client:
            return client.read_deployment_by_name("fewshift/kept").model_dump_json(indent=1)


def main(folder):
    from fewshift_flows.settings import quieten_libraries

    quieten_libraries()
    folder.mkdir()
    pin_estimators(folder / "estimators")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        models, root = Path(scratch, "models"), Path(scratch, "workspace")
        pin_models(models)
        pin_workspace(root)
        (folder / "deployment.json").write_text(deployment(root) + "\n")
        shutil.rmtree(root / ".fewshift")
        for part in (models, root):
            shutil.make_archive(str(folder / part.name), "xztar", part)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
