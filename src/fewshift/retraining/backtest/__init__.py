"""Replaying a job over its own history, through the same training and gate code."""

from fewshift.retraining.backtest._history import Period, cut_into_periods, read_history
from fewshift.retraining.backtest._record import run_backtest
from fewshift.retraining.backtest._replay import GateReplay, Version, fit_version
from fewshift.retraining.backtest._rounds import LabelBudget, Round, rounds_of
from fewshift.retraining.backtest._run import CONTESTANTS, backtest
from fewshift.retraining.backtest._scoring import PeriodScorer, fit_baselines

__all__ = [
    "CONTESTANTS",
    "GateReplay",
    "LabelBudget",
    "Period",
    "PeriodScorer",
    "Round",
    "Version",
    "backtest",
    "cut_into_periods",
    "fit_baselines",
    "fit_version",
    "read_history",
    "rounds_of",
    "run_backtest",
]
