"""An evaluation as tables for a terminal."""

from dataclasses import asdict, dataclass
from itertools import groupby
from math import isnan
from typing import Any

from fewshift.evaluation.scores import COST, LOWER_IS_BETTER, Difference, Score, Scorecard
from fewshift.findings import counted, quoted
from fewshift.registry.runs import without_nan
from fewshift.report.pages import METRIC_NAMES, percent

# --- The result of an evaluation, as data and in words.


SCORE_NAMES = METRIC_NAMES | {COST: "cost per row"}


@dataclass(frozen=True)
class EvaluatedVersion:
    """A version, and how many of the table's labelled rows it had learned from.

    A foreign model has its address as its ``name``, and neither number.
    """

    name: str
    version: int | None
    learned_rows: int | None

    def __str__(self) -> str:
        return self.name if self.version is None else f"{self.name}/{self.version}"


@dataclass(frozen=True)
class Segment:
    """Some rows, with a scorecard for each version. ``positive_rate`` is NaN without that class."""

    name: str
    rows: int
    class_counts: list[int]
    positive_rate: float
    results: tuple[Scorecard, ...]
    column: str | None = None

    def chance(self, name: str) -> str:
        """A score's chance level as text, or each version's where it follows their flag rates."""
        levels = [spelled(name, card.scores[name].chance) for card in self.results]
        return levels[0] if len(set(levels)) == 1 else " / ".join(levels)


@dataclass(frozen=True)
class Evaluation:
    """Versions on one labelled table. ``metric`` is the one that the first version's job names.

    ``by`` is the first of the segments' columns. ``warnings`` bear on what the scores mean, and
    ``notes`` on how the table was read.
    """

    file: str
    versions: tuple[EvaluatedVersion, ...]
    classes: tuple[Any, ...]
    positive: Any
    metric: str
    weights: tuple[str, ...]
    overall: Segment
    by: str | None
    segments: tuple[Segment, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return without_nan(asdict(self))

    @property
    def by_column(self) -> dict[str | None, list[Segment]]:
        """The segments of each column."""
        return {column: list(some) for column, some in groupby(self.segments, lambda s: s.column)}

    @property
    def main_score(self) -> str:
        """The cost where there is one, and else the job's metric."""
        return COST if COST in self.overall.results[0].scores else self.metric

    @property
    def scope(self) -> str:
        """A sentence on the rows that were scored."""
        text = f"{counted(self.overall.rows, 'labelled row')} of {self.file}"
        if self.positive is not None:
            count = self.overall.class_counts[self.classes.index(self.positive)]
            text += f", {count:,} of them {quoted(self.positive)}"
        weights = " and ".join(map(quoted, self.weights))
        return f"{text}, weighted by {weights}." if weights else f"{text}."

    @property
    def findings(self) -> list[str]:
        """A sentence for each version after the first, or for the only one against chance."""
        name, first = self.main_score, self.versions[0]
        if len(self.versions) == 1:
            score = self.overall.results[0].scores[name]
            if isnan(score.value):
                return [f"These rows give no {SCORE_NAMES[name]} for {first}."]
            above, below = score.low > score.chance, score.high < score.chance
            beats, loses = (below, above) if name in LOWER_IS_BETTER else (above, below)
            verdict = "beats" if beats else "is worse than" if loses else "cannot be told from"
            figures = f"{spelled(name, score.value)} against {spelled(name, score.chance)}"
            return [f"{first} {verdict} chance in {SCORE_NAMES[name]}: {figures}."]
        sentences = []
        for version, card in zip(self.versions[1:], self.overall.results[1:], strict=True):
            change = card.differences[name]
            verdict = (
                "cannot be told from"
                if change.verdict == "unclear"
                else f"is {change.verdict} than"
            )
            unit = "" if name in LOWER_IS_BETTER else " points"
            sentences.append(
                f"{version} {verdict} {first} in {SCORE_NAMES[name]}: {with_range(name, change, unit)}."
            )
        return sentences


def spelled(name: str, value: float, *, signed: bool = False) -> str:
    """Spell a loss or cost as it is, another score as a percentage, and its difference in points."""
    if isnan(value):
        return "-"
    sign = "+" if signed else ""
    if name in LOWER_IS_BETTER:
        return f"{value:{sign}z,.{4 if abs(value) < 1 else 2}f}"
    return f"{100 * value:{sign}z.1f}" + ("" if signed else "%")


def spelled_range(name: str, score: Score | Difference) -> str:
    signed = isinstance(score, Difference)
    ends = (spelled(name, end, signed=signed).removesuffix("%") for end in (score.low, score.high))
    return "" if isnan(score.low) else " to ".join(ends)


def with_range(name: str, score: Score | Difference, unit: str = "") -> str:
    """Spell a score or a difference with its interval."""
    value, ends = (
        spelled(name, score.value, signed=isinstance(score, Difference)),
        spelled_range(name, score),
    )
    return f"{value}{unit} ({ends})" if ends else value


# --- An evaluation as tables for a terminal.


_MOST_CLASSES = 8  # a larger confusion matrix is too wide for a terminal, and is on the page
TextTable = tuple[str, list[str], list[list[str]]]


def evaluation_tables(evaluation: Evaluation) -> list[TextTable]:
    """Return each table's title, header and rows."""
    overall, versions = evaluation.overall, [str(version) for version in evaluation.versions]
    columns = [*versions, *(f"{other} less {versions[0]}" for other in versions[1:]), "chance"]
    scores = [[SCORE_NAMES[name], *_cells(overall, name)] for name in overall.results[0].scores]
    tables = [("Scores", ["", *columns], scores)]
    if evaluation.positive is not None:
        rates = [
            [
                version,
                percent(card.flag_rate),
                percent(card.mean_probability),
                percent(overall.positive_rate),
            ]
            for version, card in zip(versions, overall.results, strict=True)
        ]
        header = ["", "flagged", "mean probability", "truly"]
        tables.append((f"Calibration of {quoted(evaluation.positive)}", header, rates))
    if len(evaluation.classes) <= _MOST_CLASSES:
        names = [_short(label) for label in evaluation.classes]
        counts = [
            [version if not code else "", f"truly {names[code]}", *(f"{count:,}" for count in row)]
            for version, card in zip(versions, overall.results, strict=True)
            for code, row in enumerate(card.confusion)
        ]
        tables.append(("Confusion", ["", "", *(f"said {name}" for name in names)], counts))
    main = evaluation.main_score
    for column, segments in evaluation.by_column.items():
        parts = [[_short(part.name), f"{part.rows:,}", *_cells(part, main)] for part in segments]
        title = f"By {quoted(column)}: {SCORE_NAMES[main]}"
        tables.append((title, ["", "rows", *columns], parts))
    return tables


def _cells(segment: Segment, name: str) -> list[str]:
    changes = [card.differences[name] for card in segment.results[1:]]
    return [
        *(with_range(name, card.scores[name]) for card in segment.results),
        *(
            f"{with_range(name, change)} {change.verdict}".removesuffix(" unclear")
            for change in changes
        ),
        segment.chance(name),
    ]


def _short(value: object) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= 30 else f"{text[:27]}..."
