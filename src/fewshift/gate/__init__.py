"""The evidence about a challenger, the promotion decision, and the champion's health."""

from fewshift.gate._decision import LabelFree, Policy, Verdict, judge
from fewshift.gate._evidence import Survey, contender, gather, survey
from fewshift.gate._gate import decide
from fewshift.gate._health import Health, changed_features, check_health
from fewshift.gate._memory import Claims, Contender, Fingerprints, Memory
from fewshift.gate._paired import Evidence

__all__ = [
    "Claims",
    "Contender",
    "Evidence",
    "Fingerprints",
    "Health",
    "LabelFree",
    "Memory",
    "Policy",
    "Survey",
    "Verdict",
    "changed_features",
    "check_health",
    "contender",
    "decide",
    "gather",
    "judge",
    "survey",
]
