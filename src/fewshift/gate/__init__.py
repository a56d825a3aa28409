"""The evidence about a challenger, and the promotion decision. No MLflow here."""

from fewshift.gate._decision import LabelFree, Policy, Verdict, judge, judge_first
from fewshift.gate._paired import Evidence

__all__ = ["Evidence", "LabelFree", "Policy", "Verdict", "judge", "judge_first"]
