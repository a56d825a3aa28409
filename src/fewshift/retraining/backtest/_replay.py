"""Fitting a round's version as the flow does, and the gate's course through the versions."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from fewshift import gate, training
from fewshift.columns import Roles
from fewshift.gate import Contender, Policy, Standing, Survey, Verdict
from fewshift.intake import Tables
from fewshift.jobs.job import Job
from fewshift.retraining._inputs import encode_tables, survey_tables
from fewshift.retraining.backtest._rounds import Round
from fewshift.training import Dataset, Outcome, Settings

_START = time.time()


@dataclass(frozen=True, eq=False)
class Version:
    """A round's model, with all that the gate asks about it. None of it depends on the rule."""

    number: int
    survey: Survey
    outcome: Outcome
    contender: Contender


def fit_version(
    job: Job,
    roles: Roles,
    round_: Round,
    previous: Version | None,
    others: Tables | None = None,
    train: Callable[[Dataset, Settings], Outcome] = training.train,
) -> Version:
    """Train on a round's tables. ``others`` has the job's pool and transfer table.

    Rounds are a day apart, which matters only to rows that have no date. ``train`` lets a benchmark
    keep its fits.
    """
    tables = Tables(round_.source, round_.target)
    if others is not None:
        tables = replace(tables, pool=others.pool, transfer=others.transfer)
    earlier = None if previous is None else previous.contender
    dataset = encode_tables(tables, roles, job.trust)
    survey = survey_tables(job, tables, dataset, roles, earlier, _START + round_.number * gate.DAY)
    # The rarer class can change, and the question must not.
    settings = job.settings(job.positive if earlier is None else earlier.claims.positive)
    outcome = train(replace(dataset, recent=survey.rows_to_cross_fit(None)), settings)
    contender = gate.contender(outcome, survey, outcome.diagnosis, earlier)
    return Version(round_.number + 1, survey, outcome, contender)


@dataclass(frozen=True)
class ReplayedRuling:
    """A decision in a replay. ``previous`` was the champion when it was made."""

    action: str
    version: int
    previous: int | None
    reason: str
    evidence: dict[str, Any]


class GateReplay:
    """The gate's decisions under one policy, with a list in place of the registry.

    The first version is champion whatever its score, so that every policy starts alike.
    """

    def __init__(self, policy: Policy, first: Version) -> None:
        self.policy, self.champion, self.history = policy, first, list[ReplayedRuling]()
        self.predecessor = first

    def advance(self, challenger: Version) -> list[ReplayedRuling]:
        """Review the champion's probation on a round's labels, then rule on the round's version."""
        start = len(self.history)
        if gate.predecessor_on_call(self.history) is not None:
            verdict = self.review(challenger, self.champion, self.predecessor)
            if verdict is not None:
                self._record("rolled_back", self.predecessor, verdict)
        looks = gate.looks_spent(self.history, self.champion.number)
        verdict = self.judge(challenger, self.champion, self.policy, looks)
        self._record("promoted" if verdict.promote else "held", challenger, verdict)
        return self.history[start:]

    @staticmethod
    def review(challenger: Version, champion: Version, predecessor: Version) -> Verdict | None:
        return gate.review_probation(challenger.survey, champion.contender, predecessor.contender)

    @staticmethod
    def judge(challenger: Version, champion: Version, policy: Policy, looks: int) -> Verdict:
        return gate.decide(
            challenger.survey,
            challenger.outcome,
            champion.contender,
            challenger.outcome.diagnosis,
            policy,
            Standing(version=challenger.number, looks=looks),
        )

    def _record(self, action: str, version: Version, verdict: Verdict) -> None:
        ruling = ReplayedRuling(
            action, version.number, self.champion.number, verdict.reason, verdict.record
        )
        self.history.append(ruling)
        if action != "held":
            self.predecessor, self.champion = self.champion, version
