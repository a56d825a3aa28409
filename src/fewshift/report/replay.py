"""TEMP"""

from fewshift.jobs.backtest import GateReplay, fit_baselines  # noqa: F401  # TEMP
from fewshift.jobs.backtest import ReplayedRun as Version  # noqa: F401  # TEMP
from fewshift.jobs.backtest import replay_run as fit_version  # noqa: F401  # TEMP
from fewshift.jobs.backtest import score_period as PeriodScorer  # noqa: F401  # TEMP
