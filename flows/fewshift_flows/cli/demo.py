"""`fewshift demo`: five real runs of the flow, on measurements and a simulated second scanner.

The Wisconsin Diagnostic Breast Cancer set (Wolberg, Street and Mangasarian) ships with scikit-learn.
"""

from dataclasses import replace
from functools import partial
from itertools import count, product
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fewshift.errors import ContractError, FewshiftError
from fewshift.findings import counted, figure, listed, near
from fewshift.gate.policy import Policy
from fewshift.jobs.job import Job, Scoring
from fewshift.jobs.job_file import job_text
from fewshift.jobs.validation import check_location
from fewshift.jobs.workspace import Workspace
from fewshift.pyfunc import answer
from fewshift.registry.runs import last_run
from fewshift.registry.store import Store, open_store
from fewshift.registry.versions import load_version
from fewshift.report.served import scoring_text, served_sentences
from fewshift.report.status import status_of
from fewshift.report.text import Line, TextTable
from fewshift.report.verdict import short_run_text
from fewshift.scoring.suggestions import rows_to_label
from fewshift.tables.read import read_table
from fewshift.training.classifier import FewShiftClassifier
from fewshift_flows.cli.terminal import show
from fewshift_flows.deploy.local_run import flow_runner

ID, LABEL = "scan", "diagnosis"
# What the second scanner does to the measurements.
LENGTH_FACTOR = 1.4
SHUFFLED, MIRRORED, STUCK = "mean concavity", "worst concave points", "worst texture"
# What a cron job would have put in production at each step.
PEERS = {
    "plain LightGBM": LGBMClassifier(class_weight="balanced", verbose=-1, n_jobs=1),
    "logistic regression": make_pipeline(
        StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000)
    ),
}
_LABELS, _REASONS = 40, 3  # a quarter of the new scans; a short table
_STEPS = ("old scanner only", f"with the {_LABELS} labels", "after the bad join")


def run_demo(workspace: Workspace) -> dict[str, Any]:
    """Print the five acts as they run, and return what `demo --json` gives."""
    show("Real breast-cancer measurements, and a second scanner that is simulated: it magnifies")
    show(f"lengths and areas, and it breaks {listed([SHUFFLED, MIRRORED, STUCK])}.")
    with flow_runner(workspace) as run:
        from fewshift_flows.retrain import retrain
        from fewshift_flows.scoring import score

        store, (old, new, unseen) = open_store(workspace.root, create=True), _make_scans()
        _compile_kernels(old)  # on the core that is idle while Prefect starts
        name = _unused_name(store, workspace)
        folder = workspace.root / "fewshift-demo" / name
        folder.mkdir(parents=True)

        def save(frame: pd.DataFrame, file: str) -> str:
            frame.to_csv(folder / file, index=False)
            return str(folder / file)

        def act(job: Job) -> dict[str, Any]:
            summary = run(retrain, job)
            show(*short_run_text(summary))
            return summary

        _title(f"1. Train on {len(old)} labelled scans from the old scanner")
        source = save(old, "old_scanner.csv")
        fresh = Policy(rule="fresh")
        job = Job(name=name, source=source, label=LABEL, id=ID, settle_seconds=0, promotion=fresh)
        first = act(job)

        _title(f"2. The new scanner sends {len(new)} scans. Score them, and adapt without labels")
        target = save(new.drop(columns=LABEL), "new_scanner.csv")
        output = Scoring(output=str(folder / "predictions"))
        job = job.model_copy(update={"target": target, "score": output})
        scored = run(score, job)
        show(scoring_text(scored))
        if alerts := scored["alerts"]:
            show(Line(f"{counted(len(alerts), 'alert')}. The first: {alerts[0]}", "error"))
        show("Retraining on them:")
        second = act(job)
        moved, broken = second["shift"]["moved"], second["shift"]["broken"]
        show(f"Distrusted and dropped: {listed(second['dropped'], 10) or 'nothing'}.")
        show(f"Moved, and kept: {listed(moved, 3) or 'nothing'}.")

        _title(f"3. Label the {_LABELS} scans that `fewshift suggest` picks, and train again")
        package = load_version(store, name, second["version"])
        picked = rows_to_label(package, read_table(target, roles=job.roles), _LABELS)
        picked[LABEL] = new.set_index(ID)[LABEL][picked[ID]].to_numpy()
        job = job.model_copy(update={"labels": save(picked, "labels.csv")})
        third = act(job)
        served = served_sentences(status_of(store, name)["served"])[0]
        show(f"The labels also say how version 1 did in production. {served}")
        (folder / "job.yaml").write_text(job_text(job, folder), encoding="utf-8")

        others = new[~new[ID].isin(picked[ID])]
        _title(f"4. A bad join gives the other {len(others)} scans each other's labels")
        misjoined = others.assign(**{LABEL: np.random.default_rng(0).permutation(others[LABEL])})
        late = save(pd.concat([picked, misjoined])[[ID, LABEL]], "misjoined_labels.csv")
        fourth = act(job.model_copy(update={"labels": late}))

        _title("5. A corrupt batch arrives: a column is gone, and another holds words")
        corrupt = new.drop(columns=[LABEL, "mean area"]).astype({"mean radius": object})
        corrupt.loc[corrupt.index[::50], "mean radius"] = "sensor fault"
        batch = save(corrupt, "corrupt.csv")
        try:
            run(retrain, job.model_copy(update={"target": batch}))
        except ContractError:
            # Without its warnings, which are about the shift that the story has told.
            checked = check_location(workspace, name, batch, {})
            failures = tuple(pair for pair in checked.failures if pair[1] in checked.violations)
            show(str(replace(checked, failures=failures)))
            show(f"Refused. The champion is still version {fourth['champion']}.")
        else:
            raise FewshiftError("The corrupt batch was not refused.")

    unlabelled_file = near(save(unseen.drop(columns=LABEL), "unseen.csv"))
    labelled_file = near(save(unseen, "unseen_labelled.csv"))
    runs = [first, second, third, fourth]
    models = {made["version"]: load_version(store, name, made["version"]).model for made in runs}
    answers = {number: answer(model, unseen).table for number, model in models.items()}
    scores = _show_scores(unseen, [old, picked, misjoined], runs, answers)
    _show_reasons(unseen, answer(models[fourth["champion"]], unseen, reasons=_REASONS).table)
    show(f"\nReport: {near(third['report'])}\nNext:")
    show(f"  fewshift predict {name} {unlabelled_file} --reasons 3 --out predictions.csv")
    show(f"  fewshift evaluate {name}/1 {name}@champion {labelled_file}")
    show(f"  fewshift report {name}\n  fewshift ui")
    return {
        "name": name,
        "runs": runs,
        "moved": moved,
        "broken": broken,
        "scores": scores,
        "scoring": scored,
    }


def _make_scans() -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return labelled scans: the old scanner's, the new one's, and more of those to score on."""
    data = load_breast_cancer(as_frame=True)
    scans = data.data.assign(**{LABEL: data.target_names[data.target]})
    scans.insert(0, ID, [f"S{number:04d}" for number in range(len(scans))])
    old, later = train_test_split(scans, train_size=220, stratify=scans[LABEL], random_state=0)
    later = _on_new_scanner(later, np.random.default_rng(0))
    new, unseen = train_test_split(later, test_size=0.5, stratify=later[LABEL], random_state=0)
    return old, new, unseen


def _on_new_scanner(scans: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Magnify the lengths and areas, and break three measurements."""
    scans = scans.copy()
    for name in scans.columns:
        if "radius" in name or "perimeter" in name:
            scans[name] *= LENGTH_FACTOR
        elif "area" in name:
            scans[name] *= LENGTH_FACTOR**2
    scans[SHUFFLED] = rng.permutation(scans[SHUFFLED].to_numpy())
    scans[MIRRORED] = 2 * scans[MIRRORED].mean() - scans[MIRRORED]
    scans[STUCK] = scans[STUCK].mean()
    return scans.round(6)


def _compile_kernels(scans: pd.DataFrame) -> None:
    """Fit and use the recipes that have compiled loops. Numba keeps them for later runs."""
    rows = scans.drop(columns=[ID, LABEL])
    recipes = ["fourier-linear", "forest", "additive"]
    FewShiftClassifier(recipes=recipes, random_state=0).fit(rows, scans[LABEL]).predict(rows)


def _title(text: str) -> None:
    show(Line(f"\n{text}", "title"))


def _unused_name(store: Store, workspace: Workspace) -> str:
    """Find a name without a past, so that no earlier demo has to be deleted."""
    names = ("demo" if number == 1 else f"demo-{number}" for number in count(1))
    return next(
        name
        for name in names
        if last_run(store, name) is None
        and not workspace.contract(name).exists()
        and not (workspace.root / "fewshift-demo" / name).exists()
    )


def _show_scores(
    unseen: pd.DataFrame, labelled: list[pd.DataFrame], runs: list[Any], answers: dict[int, Any]
) -> dict[str, float]:
    """Show what is in production after each step, and return the scores of all models.

    ``labelled`` are the rows that each step adds, and ``answers`` each version's on ``unseen``.
    """
    score = partial(balanced_accuracy_score, unseen[LABEL])
    features, scores = unseen.columns.drop([ID, LABEL]), {}
    for (peer, learner), (done, step) in product(PEERS.items(), enumerate(_STEPS, 1)):
        known = pd.concat(labelled[:done])
        fitted = clone(learner).fit(known[features], known[LABEL])
        scores[f"{peer}, {step}"] = score(fitted.predict(unseen[features]))
    steps = (_STEPS[0], "adapted without labels", *_STEPS[1:])
    versions = {number: score(table["prediction"]) for number, table in answers.items()}
    rows = [[peer, *(figure(scores[f"{peer}, {step}"]) for step in _STEPS)] for peer in PEERS]
    champions = [versions[run["champion"]] for run in (runs[0], *runs[2:])]
    _title(f"In production: balanced accuracy on {len(unseen)} new scans that no model saw")
    show(TextTable(["", *_STEPS], [*rows, ["fewshift's champion", *map(figure, champions)]]))
    show(f"Version 2, adapted without any label, scores {figure(versions[2])}.")
    named = zip(versions.items(), steps, strict=True)
    return scores | {f"fewshift {version}, {step}": value for (version, value), step in named}


def _show_reasons(unseen: pd.DataFrame, answers: pd.DataFrame) -> None:
    row = answers.loc[answers["probability_malignant"].idxmax()]
    _title(f"Why the champion calls scan {unseen.loc[row.name, ID]} {row['prediction']}")
    reasons = [f"reason_{number + 1}" for number in range(_REASONS)]
    lines = [[row[key], row[f"{key}_value"], f"{row[f'{key}_effect']:+.2f}"] for key in reasons]
    show(TextTable(["measurement", "value", "log-odds"], lines))
