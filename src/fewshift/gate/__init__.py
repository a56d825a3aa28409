"""Every promotion and health rule, as pure functions of a run's tables and its models."""

from fewshift.gate._class_codes import costs_by_code, in_codes
from fewshift.gate._evidence import contender, gather
from fewshift.gate._foreign_decisions import decided_like
from fewshift.gate._gate import Standing, decide
from fewshift.gate._health import Health, changed_features, check_health
from fewshift.gate._incumbent import (
    Incumbent,
    rows_for_incumbent,
    score_incumbent,
    unscored_incumbent,
)
from fewshift.gate._lopsided import DAY
from fewshift.gate._memory import Claims, Contender, Fingerprints, Memory
from fewshift.gate._outages import Outage, find_outages
from fewshift.gate._paired import Evidence, rare_rows
from fewshift.gate._policy import Policy, Verdict
from fewshift.gate._probation import review_probation
from fewshift.gate._proven import judge_proven
from fewshift.gate._record import (
    end_of_probation,
    last_comparison,
    looks_spent,
    predecessor_on_call,
)
from fewshift.gate._survey import Survey, has_dates, survey
from fewshift.gate._yardstick import Yardstick

__all__ = [
    "DAY",
    "Claims",
    "Contender",
    "Evidence",
    "Fingerprints",
    "Health",
    "Incumbent",
    "Memory",
    "Outage",
    "Policy",
    "Standing",
    "Survey",
    "Verdict",
    "Yardstick",
    "changed_features",
    "check_health",
    "contender",
    "costs_by_code",
    "decide",
    "decided_like",
    "end_of_probation",
    "find_outages",
    "gather",
    "has_dates",
    "in_codes",
    "judge_proven",
    "last_comparison",
    "looks_spent",
    "predecessor_on_call",
    "rare_rows",
    "review_probation",
    "rows_for_incumbent",
    "score_incumbent",
    "survey",
    "unscored_incumbent",
]
