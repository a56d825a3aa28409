"""The stream protocol: seven ordered families, replayed by the backtest's own parts.

A night's fit depends on neither the policy nor earlier faults, so it is made once and kept on disk.
"""

import hashlib
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from benchmarks.protocols import table_domain, table_families
from lightgbm import LGBMClassifier

import fewshift
from fewshift.findings import Finding, texts
from fewshift.gate.health import Health, check_health
from fewshift.gate.rules import rollback_finding
from fewshift.jobs.backtest import (
    GateReplay,
    ReplayedDecision,
    ReplayedRun,
    replay_run,
    score_period,
)
from fewshift.jobs.job import Job
from fewshift.jobs.periods import LabelBudget, cut_into_periods, rounds_of
from fewshift.jobs.rows import Tables
from fewshift.model.model import Model
from fewshift.report.alerts import champion_findings, gate_findings, standing
from fewshift.tables.table import Table
from fewshift.training.dataset import Dataset
from fewshift.training.outcome import Outcome
from fewshift.training.plan import Settings
from fewshift.training.train import train

T = TypeVar("T")

FAMILIES = (
    "bank_marketing", "beijing_air", "defects_releases", "electricity", "food_inspections",
    "insurance_fraud", "online_shoppers",
)  # fmt: skip
PARTS, BUDGET = 10, LabelBudget(labels=100, rows=1000)
NIGHTS = range(1, PARTS - 1)
FAULTS = ("old labels shuffled", "newest labels shuffled", "top column emptied")


class CachedReplay(GateReplay):
    """Replays that meet the same versions share their verdicts."""

    review = staticmethod(cache(GateReplay.review))
    judge = staticmethod(cache(GateReplay.judge))


@cache
def _health(today: ReplayedRun, champion: ReplayedRun) -> Health:
    return check_health(today.data, champion.version, today.outcome.diagnosis)


class Night(NamedTuple):
    """What a run decided and told. ``rival`` was champion once probation had had its say."""

    decisions: list[ReplayedDecision]
    rival: ReplayedRun
    health: Health
    findings: list[Finding]


def advance_and_tell(course: GateReplay, run: ReplayedRun) -> Night:
    """Decide on a run's version, and gather what the flow would tell its user."""
    *undone, ruling = decisions = course.advance(run)
    champion, is_new = course.champion, ruling.action == "promoted"
    rival = course.predecessor if is_new else champion
    health, doubt = _health(run, rival).given(ruling.evidence)
    found = [
        *gate_findings(ruling.verdict, run.number, rival.number),
        *run.notes,
        *(rollback_finding(u.verdict, course.policy, u.version, u.previous) for u in undone),
        *filter(None, [doubt]),
        *champion_findings(run.data, health, champion.version, champion.number, is_new=is_new),
        *run.outcome.notes,
    ]
    return Night(decisions, rival, health, standing(found))


def library_digest() -> str:
    """Return a digest of the code that a fit runs, so that no fit outlives a change to it."""
    root = Path(fewshift.__file__).parent
    paths = [*sorted(root.rglob("*.py")), *sorted(root.rglob("*.json")), Path(__file__)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


@dataclass(eq=False)
class Stream:
    """One family's nights under one seed. ``folder`` keeps its fits."""

    family: str
    seed: int
    folder: Path
    recipes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        described = table_families()[self.family]
        domains = (table_domain(self.family, name) for name in described["ordered"])
        whole = pd.concat([X.assign(label=y) for X, y in domains], ignore_index=True)
        self.job = Job(
            name=self.family,
            source="the stream",
            label="label",
            id="row_id",
            metric="roc_auc",
            positive=str(described["positive"]),
            recipes=self.recipes,
            seed=self.seed,
        )
        history = Table.of(whole.assign(row_id=np.arange(1, len(whole) + 1)))
        self.periods = cut_into_periods(history, self.job.roles, PARTS)[0]
        self.rounds = list(rounds_of(self.periods, self.job, BUDGET))
        self.version, self.score = cache(self._version), cache(self._score)  # fmt: skip

    def _version(self, night: int, fault: str | None) -> ReplayedRun:
        def fit(dataset: Dataset, settings: Settings) -> Outcome:
            return self._kept(f"{night} {fault or 'sound'}", lambda: train(dataset, settings))

        previous = self.version(night - 1, None) if night else None
        return replay_run(self.job, self._tables(night, fault), previous, fit)

    def _score(self, run: ReplayedRun, night: int) -> float:
        return self._points({"version": run.version.model}, night)["version"]

    def baselines(self, night: int, fault: str | None) -> dict[str, float]:
        """Score LightGBM and logistic regression, retrained on a night's tables."""
        return self._points(self.version(night, fault).peers, night)

    def replay(self, rule: str, faults: Sequence[str | None]) -> Iterator[dict]:
        """Yield what happens on each night, which has the fault at its place in ``faults``."""
        first = self.version(0, None)
        course = CachedReplay(replace(self.job.promotion, rule=rule), first)  # type: ignore[arg-type]
        for night, fault in zip(NIGHTS, faults, strict=True):
            challenger, incoming = self.version(night, fault), course.champion
            (*undone, ruling), rival, health, told = advance_and_tell(course, challenger)
            yield self._alarms(night, health, incoming, rival, course.champion) | {
                "alerts": [finding.code for finding in told if finding.severity == "alert"],
                "warnings": [finding.code for finding in told if finding.severity == "warning"],
                "told": " ".join(texts(told, "alert", "warning")),
                "family": self.family,
                "night": night,
                "words": " ".join(said.reason for said in (*undone, ruling)),
                "fault": fault or "none",
                "promoted": ruling.action == "promoted",
                "rolled back": bool(undone),
                "alert": bool(ruling.evidence.get("alert")),
                "check": ruling.evidence.get("failed_check", "comparison"),
                "champion": course.champion.number - 1,
                "incoming": self.score(incoming, night),
                "rival": self.score(rival, night),
                "gated": self.score(course.champion, night),
                "always": self.score(challenger, night),
                "never": self.score(first, night),
            }

    def _alarms(
        self,
        night: int,
        health: Health,
        incoming: ReplayedRun,
        rival: ReplayedRun,
        champion: ReplayedRun,
    ) -> dict[str, bool]:
        """Say which alarms a night raises, and whether all the labels of its part bear them out.

        ``rival`` is the champion once probation has had its say.
        """
        real = self.score(rival, night - 1)
        degraded = health.degraded and champion is rival
        works = (
            0 < (health.flag_rate or 0) < 1
            and real > 100 * rival.version.training.estimate.value - 2
        )
        return {
            "outage": any(outage.matters for outage in health.outages),
            "degraded": degraded,
            "false degraded": degraded and works,
            "false rollback": rival is not incoming and real <= self.score(incoming, night - 1),
        }

    def _points(self, models: Mapping[str, Model], night: int) -> dict[str, float]:
        """Score models on the part after a night, in AUC points."""
        first, rows = self.version(0, None).version.model, self.periods[night + 1].rows
        scores = score_period(self.job, rows, models, self.job.positive, first)["scores"]
        return {name: 100 * scores[name] if scores else np.nan for name in models}

    def _tables(self, night: int, fault: str | None) -> Tables:
        """Return a night's tables. A fault spoils them for that night only."""
        sides = list(self.rounds[night])
        if fault is not None and len(sides) > 1:
            rng = np.random.default_rng([self.seed, night])
            side = int(fault == "newest labels shuffled")
            frame = sides[side].frame.copy()
            if fault == "top column emptied":
                frame[_most_important(frame.drop(columns="row_id"))] = np.nan
            else:
                known = frame["label"].notna()
                frame.loc[known, "label"] = rng.permutation(frame["label"][known].to_numpy())
            sides[side] = replace(sides[side], frame=frame)
        return Tables(*sides, roles=self.job.roles)

    def _kept(self, name: str, make: Callable[[], T]) -> T:
        path = self.folder / f"{self.family} {self.seed} {name}.pickle"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".part").write_bytes(pickle.dumps(make()))
            path.with_suffix(".part").replace(path)
        return pickle.loads(path.read_bytes())


def _most_important(frame: pd.DataFrame) -> str:
    """Name the column with the largest gain in a small LightGBM."""
    X = frame.dropna(subset="label")
    labels = X.pop("label").astype(str)
    text = X.select_dtypes(exclude=["number", "bool"]).columns
    plain = X.astype(dict.fromkeys(text, "category")).set_axis(range(X.shape[1]), axis=1)
    trees = LGBMClassifier(n_estimators=40, num_leaves=8, importance_type="gain", verbose=-1)
    return str(X.columns[trees.fit(plain, labels).feature_importances_.argmax()])
