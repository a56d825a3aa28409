"""Explanations as tables, in the user's own columns and values."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from fewshift.events.schema import HistorySchema
from fewshift.model.model import Model
from fewshift.model.steps import Matrix
from fewshift.tables.text import texts_of
from fewshift.tables.vectors import short_list

_EFFECTS_AT_ONCE = 2_000_000
# Batches of different sizes round differently beyond this, which must not reorder equal reasons.
_DECIMALS = 9
_MOST_CHARACTERS = 80  # of a text in which no word stands out


def effects_table(model: Model, rows: Any) -> pd.DataFrame:
    """Return each input column's effect on each row, and ``base`` (``base_`` if that is taken)."""
    explanation = model.explain_encoded(model.schema.encode(rows, model.needed).values)
    inputs, base = _inputs(model), "base"
    while base in inputs:
        base += "_"
    cells = np.column_stack([by_input(model, explanation.effects), explanation.base])
    return pd.DataFrame(cells, _index(rows), [*inputs, base], copy=False)


def by_input(model: Model, figures: NDArray) -> NDArray:
    """Spread figures for the schema's columns over all input columns; one set aside gets 0.

    Any history features follow the input columns.
    """
    inputs = _inputs(model)
    spread = np.zeros((*figures.shape[:-1], len(inputs)))
    spread[..., pd.Index(inputs).get_indexer(model.schema.names)] = figures
    return spread


def reasons_table(model: Model, rows: Any, values: Matrix, count: int) -> pd.DataFrame:
    """Return the column, cell and effect of each row's strongest reasons, given encoded ``values``.

    There are never more reasons than the model has columns. A text's cell is its strongest words.
    """
    names = np.array(model.schema.names, object)
    needed = np.flatnonzero([name in model.needed for name in names])
    count = min(count, len(needed))
    columns, effects = (np.zeros((values.shape[0], count), kind) for kind in (int, float))
    codes = np.zeros(values.shape[0], int)
    size = max(1, _EFFECTS_AT_ONCE // len(names))
    for span in (slice(first, first + size) for first in range(0, values.shape[0], size)):
        explanation = model.explain_encoded(values[span])
        codes[span] = explanation.codes
        found = explanation.effects[:, needed].round(_DECIMALS) + 0.0
        strongest = np.argsort(-np.abs(found), kind="stable")[:, :count]
        columns[span], effects[span] = needed[strongest], np.take_along_axis(found, strongest, 1)
    cells, table = _cells(model, rows, columns), {}
    if isinstance(schema := model.schema, HistorySchema):
        first = len(names) - len(schema.derived)
        history = np.hstack(list(schema.unfilled(rows)))
        for row, place in np.argwhere(columns >= first):
            cells[row, place] = _history_text(history[row, columns[row, place] - first])
    for use in model.word_uses:
        texts, vocabulary = texts_of(values)[use.feature].strings, model.vocabularies[use.feature]
        for row, place in np.argwhere(model.schema.starts[columns] == use.feature):
            words = vocabulary.strongest(texts[row], codes[row], np.sign(effects[row, place]))
            cells[row, place] = words or texts[row][:_MOST_CHARACTERS] or None
    for place in range(count):
        key = f"reason_{place + 1}"
        table[key], table[f"{key}_value"] = names[columns[:, place]], cells[:, place]
        table[f"{key}_effect"] = effects[:, place]
    # Built as objects, so that a gap is None, which JSON can hold.
    return pd.DataFrame(
        {key: pd.Series(column, _index(rows), column.dtype) for key, column in table.items()}
    )


def _inputs(model: Model) -> tuple[str, ...]:
    schema = model.schema
    return (*schema.inputs, *(name for name in schema.names if name in schema.derived))


def _cells(model: Model, rows: Any, columns: NDArray) -> NDArray:
    """Return the text of each row's cells in some of the schema's ``columns``."""
    places = model.schema.positions(rows)
    rows = rows.tocsc() if sparse.issparse(rows) else pd.DataFrame(rows)
    texts = np.full(columns.shape, "0", object)  # as in a column that a sparse file does not list
    for column, spots in pd.Series(columns.ravel()).groupby(columns.ravel()).indices.items():
        if (place := places[column]) >= 0:
            cells = rows[:, place].toarray()[:, 0] if sparse.issparse(rows) else rows.iloc[:, place]
            chosen = pd.Series(cells).array[spots // columns.shape[1]]
            texts.flat[spots] = [_text(cell) for cell in chosen]
    return texts


def _text(cell: Any) -> str | None:
    """Spell a cell alike in every batch: a gap elsewhere in its column makes a 3 into 3.0."""
    if isinstance(cell, list | tuple | np.ndarray | str) and (listed := short_list(cell)):
        return listed
    if pd.isna(cell):
        return None
    if isinstance(cell, float | np.floating):
        return str(cell).removesuffix(".0")
    return str(cell).removesuffix(" 00:00:00") if isinstance(cell, pd.Timestamp) else str(cell)


def _history_text(value: float) -> str:
    if np.isnan(value):
        return "no history"
    return np.format_float_positional(value, 6, fractional=False, trim="-")


def _index(rows: Any) -> pd.Index | None:
    return rows.index if isinstance(rows, pd.DataFrame) else None
