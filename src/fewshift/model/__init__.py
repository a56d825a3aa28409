"""The stored model: its steps, the blend, and its files."""

from fewshift.model._answer_profile import AnswerProfile
from fewshift.model._blend import Blend, Decision, votes
from fewshift.model._deciding import AnsweredRows, fit_decision
from fewshift.model._decision_rule import DecisionRule
from fewshift.model._model import Member, Model
from fewshift.model._reasons import by_input, effects_table, reasons_table
from fewshift.model._reference import Reference
from fewshift.model._storage import load_model, pack, save_model, unpack

__all__ = [
    "AnswerProfile",
    "AnsweredRows",
    "Blend",
    "Decision",
    "DecisionRule",
    "Member",
    "Model",
    "Reference",
    "by_input",
    "effects_table",
    "fit_decision",
    "load_model",
    "pack",
    "reasons_table",
    "save_model",
    "unpack",
    "votes",
]
