"""An evaluation as tables for a terminal."""

from fewshift.report._wording import percent
from fewshift.report.evaluation import SCORE_NAMES, Evaluation, Segment, with_range
from fewshift.wording import quoted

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
