"""Scoring the parts of a large input in other processes, which know nothing of each other."""

from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

import pandas as pd

from fewshift.scoring.batch._folder import Folder
from fewshift.scoring.batch._run import Progress, ScoringRun
from fewshift.scoring.batch._spool import Spool


@dataclass(frozen=True)
class ScoredPart:
    """A part's ``answers`` or, where the output is a folder, the name of its ``staged`` file."""

    part: Any
    progress: Progress
    answers: list[pd.DataFrame]
    staged: str | None = None


def score_part(run: ScoringRun, part: Any, _within: object = None) -> ScoredPart:
    """Answer a part as if it were the whole input. A folder's file is written, but not committed."""
    return _score(replace(run, progress=Progress()), part, "")


def accept_part(run: ScoringRun, scored: ScoredPart) -> ScoredPart:
    """Add a part to the run's progress. One that repeats an earlier part's rows is scored again."""
    ours, theirs = run.progress, scored.progress
    if any(ours.met.count(keys).any() for keys in theirs.met.runs):
        return _score(run, scored.part, "r")
    for keys in theirs.met.runs:
        ours.met.add(keys)
    ours.notes += theirs.notes
    ours.repeated += theirs.repeated
    ours.put_aside(theirs.set_aside, theirs.unreadable)
    ours.remark(theirs.remarks)
    if theirs.newest is not None:
        run.keep_newest(theirs.newest)
    return scored


def _score(run: ScoringRun, part: Any, mark: str) -> ScoredPart:
    complete = str(getattr(part, "file", part)) in map(str, run.inputs)
    answers = Spool(run.answers(run.readable(run.new_rows([part] * complete))))
    if not (answers and isinstance(run.output, Folder)):
        return ScoredPart(part, run.progress, list(answers))
    name = f"{run.name}-{sha256(repr(part).encode(errors='replace')).hexdigest()[:16]}{mark}"
    run.output.stage(answers, run.shape, name)
    return ScoredPart(part, run.progress, [], name)
