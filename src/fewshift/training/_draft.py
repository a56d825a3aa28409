"""The former home of ``draft_plan``."""

from fewshift.training._planning import draft_plan

__all__ = ["draft_plan"]
