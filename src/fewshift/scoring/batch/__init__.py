"""Scoring a job's new rows exactly once. The output is the only record of what was scored."""

from fewshift.scoring.batch._folder import Folder
from fewshift.scoring.batch._outputs import Output, open_output
from fewshift.scoring.batch._parts import ScoredPart, accept_part, score_part
from fewshift.scoring.batch._run import KeyedRows, ScoringRun, SetAside
from fewshift.scoring.batch._spool import Spool

__all__ = [
    "Folder",
    "KeyedRows",
    "Output",
    "ScoredPart",
    "ScoringRun",
    "SetAside",
    "Spool",
    "accept_part",
    "open_output",
    "score_part",
]
