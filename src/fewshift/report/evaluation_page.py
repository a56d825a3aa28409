"""The page of an evaluation."""

from itertools import cycle

import numpy as np

from fewshift.evaluation.scores import LOWER_IS_BETTER
from fewshift.report.evaluation import SCORE_NAMES, Evaluation, spelled, spelled_range
from fewshift.report.pages import Confusion, write_page
from fewshift.report.plots import CLASSES, calibration


def write_evaluation_page(location: str, evaluation: Evaluation) -> None:
    """Write one HTML page that needs no script, network or other file."""
    results, names = evaluation.overall.results, [str(label) for label in evaluation.classes]
    main = evaluation.main_score
    scores = [card.scores[main] for part in evaluation.segments for card in part.results]
    marks = np.array([(score.low, score.high, score.chance) for score in scores]).ravel()
    marks = marks[np.isfinite(marks)]
    low, high = (
        (np.floor(10 * marks.min()) / 10, np.ceil(10 * marks.max()) / 10) if len(marks) else (0, 1)
    )
    write_page(
        location,
        "evaluation.html",
        evaluation=evaluation,
        names=SCORE_NAMES,
        spelled=spelled,
        spelled_range=spelled_range,
        lower_is_better=LOWER_IS_BETTER,
        colours=[colour for colour, _ in zip(cycle(CLASSES), results)],
        calibrations=[calibration(card.calibration) for card in results],
        confusions=[Confusion.of(np.array(card.confusion), names) for card in results],
        axis=(float(low), float(max(high, low + 0.1))),
    )
