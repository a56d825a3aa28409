"""Turn the cells of any format into a frame of numbers, booleans, dates and text."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fewshift.columns import (
    GAPS,
    Locate,
    as_text,
    date_like,
    lists_as_text,
    mostly_numbers,
    name_key,
    parse_numbers,
)
from fewshift.readers._chunks import Chunk, Request, from_values
from fewshift.readers._header import UNNAMED
from fewshift.readers._styles import Styles
from fewshift.wording import counted, quoted

_GAPS = pa.array(sorted(GAPS))
_ROLES = ("label", "id", "group")
_WHOLE = r"^-?(0|[1-9][0-9]*)$"


def _all(flags: Any) -> bool:
    return bool(pc.all(flags).as_py())


def _series(text: Any) -> pd.Series:
    return pd.Series(pd.array(text, dtype="str"))


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


class Tidier:
    """Types the chunks of one file, and holds on to what the earlier ones have settled."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.styles = Styles(request)
        self.indices: set[str] | None = None
        self.missing = pa.array(["", *request.options.missing])
        self.words_as_gaps: Counter[tuple[str, str]] = Counter()
        self.sentinels = np.empty(0)
        if request.options.missing:
            self.sentinels = parse_numbers(_series(self.missing))[0]
            self.sentinels = self.sentinels[~np.isnan(self.sentinels)]

    def frame(self, chunk: Chunk, locate: Locate) -> pd.DataFrame:
        cells = self._named_columns(chunk.cells)
        columns = dict(zip(cells.column_names, cells.columns, strict=True))
        durations = tuple(name for name in columns if pa.types.is_duration(columns[name].type))
        texts, typed = {}, {}
        for name, column in columns.items():
            if pa.types.is_floating(column.type) and chunk.decimal:
                self.styles.see_typed(name, column, chunk.decimal)
            column = self._simple(name, column)
            if isinstance(column, pd.Series):
                typed[name] = column
            elif _is_text(column.type):
                texts[name] = column
            else:
                columns[name] = column
        typed |= self._from_text(texts, chunk, locate)
        plain = {name: column for name, column in columns.items() if name not in typed}
        frame = pa.table(plain).to_pandas() if plain else pd.DataFrame(index=range(len(cells)))
        if typed:
            frame = pd.concat([frame, pd.DataFrame(typed)], axis=1)[list(columns)]
        for name in frame.select_dtypes("number").columns if len(self.sentinels) else ():
            if (gaps := frame[name].isin(self.sentinels)).any():
                exact = self.request.keeps_text(name) and frame[name].dtype.kind == "i"
                frame[name] = (frame[name].astype("Int64") if exact else frame[name]).mask(gaps)
        facts = {
            "styles": self.styles.summary(),
            "date_formats": dict(self.styles.formats),
            "durations": durations,
            "not_missing": self.request.options.not_missing,
        }
        frame.attrs = {key: value for key, value in facts.items() if value}
        return frame

    def note_gaps(self) -> None:
        """Say how many words in columns of text were read as gaps, once the file has been read."""
        found = self.words_as_gaps.most_common()
        if found:
            some = [
                f"{quoted(word)} in {quoted(name)} ({count:,})" for (name, word), count in found
            ]
            more = f" and {len(some) - 4:,} more" * (len(some) > 4)
            self.request.note(
                f"read {counted(self.words_as_gaps.total(), 'cell')} of text as gaps: "
                f"{', '.join(some[:4])}{more}. `read.not_missing` keeps a word as a category."
            )

    def _named_columns(self, cells: pa.Table) -> pa.Table:
        """Without a saved index, and without columns that have neither a name nor values."""
        names = [name for name in cells.column_names if UNNAMED.fullmatch(name)]
        names = [name for name in names if name_key(name) not in self.request.known]
        texts = {name: as_text(cells[name].to_pandas()).drop_null() for name in names}
        if self.indices is None:
            self.indices = {
                name
                for name, text in texts.items()
                if name.startswith("Unnamed: 0")
                and len(text.unique()) == len(cells) > 0
                and _all(pc.match_substring_regex(text, _WHOLE))
            }
            if self.indices:
                self.request.note("the unnamed first column is a saved index, and is skipped.")
        return cells.drop_columns([n for n in names if n in self.indices or not len(texts[n])])

    def _simple(self, name: str, column: Any) -> Any:
        """A column as text, as an Arrow type that pandas takes well, or finished."""
        kind, types = column.type, pa.types
        if kind in (pa.float64(), pa.float32()) or _is_text(kind):
            return column
        role = self.request.kind(name) in _ROLES
        if types.is_integer(kind):
            exact = role and column.null_count
            return column.to_pandas(types_mapper={kind: pd.Int64Dtype()}.get) if exact else column
        if types.is_boolean(kind):
            return column.to_pandas().astype("boolean") if column.null_count else column
        if types.is_dictionary(kind):
            column = column.cast(kind.value_type)
            if role or self.request.kind(name) not in (None, "category"):
                return self._simple(name, column)
            if types.is_integer(column.type):
                codes = column.to_pandas(types_mapper={column.type: pd.Int64Dtype()}.get)
                return codes.astype("category")
            if not _is_text(column.type):
                return self._simple(name, column)
            return self._words(name, self._trimmed(column)).astype("category")
        if types.is_timestamp(kind) or types.is_date(kind):
            return column.cast(pa.timestamp("us"), safe=False)
        if types.is_duration(kind):
            return column.to_pandas().dt.total_seconds()
        if types.is_null(kind) or types.is_floating(kind):
            return column.cast(pa.string() if role else pa.float64())
        if types.is_decimal(kind):
            text = column.cast(pa.string())
            return text if role else text.cast(pa.float64())
        items = getattr(kind, "value_type", pa.null())
        if types.is_floating(items) and self.request.kind(name) in (None, "vector"):
            return lists_as_text(column)
        return from_values(column.to_pylist()).cast(pa.string())

    def _trimmed(self, column: Any) -> Any:
        text = pc.utf8_trim_whitespace(pc.utf8_trim(column.cast(pa.large_string()), "\0\ufeff"))
        if pc.any(pc.or_(pc.starts_with(text, "="), pc.starts_with(text, "'"))).as_py():
            # Two ways to keep text from a spreadsheet: ="007" and '=text.
            text = pc.replace_substring_regex(text, r"""^="([^"]*)"$|^'([=+\-@])""", r"\1\2")
        return _without(text, self.missing)

    def _gaps(self, name: str) -> pa.Array:
        """The words for a gap in a column of text, but for those that the job or the model keeps."""
        learned = getattr(self.request.trained(name), "not_missing", ())
        kept = {*self.request.options.not_missing, *learned}
        return pa.array(sorted(GAPS - kept)) if kept else _GAPS

    def _words(self, name: str, text: Any) -> pd.Series:
        """A column that stays text, with its spellings of a gap emptied and counted."""
        if self.request.kind(name) in _ROLES:
            return _series(text)
        if self.request.matters(name):
            for found in text.filter(pc.is_in(text, self._gaps(name))).value_counts().to_pylist():
                self.words_as_gaps[name, found["values"]] += found["counts"]
        return _series(_without(text, self._gaps(name)))

    def _from_text(self, texts: dict[str, Any], chunk: Chunk, locate: Locate) -> dict[str, Any]:
        done, numeric, dated = {}, {}, {}
        for name, column in texts.items():
            kind, text = self.request.kind(name), self._trimmed(column)
            values = _without(text, _GAPS)
            only_kept = values.null_count == len(text) > _without(text, self._gaps(name)).null_count
            if kind == "label" and (chunk.delimiter or chunk.matrix is not None):
                done[name] = _label(text, chunk.decimal)
            elif self.request.keeps_text(name) or (only_kept and kind is None):
                done[name] = self._words(name, text)
            elif (plain := _plain(values, kind)) is not None:
                done[name] = plain
            else:
                done[name] = cells = _series(values)
                sample = cells.dropna()
                sample = sample.iloc[:: max(1, len(sample) // 5_000)]
                if kind == "date" or (kind != "number" and date_like(sample).mean() > 0.5):
                    dated[name] = cells
                elif kind == "number" or _numeric(sample):
                    numeric[name] = cells
                else:
                    done[name] = self._words(name, text)
        return done | self.styles.parse(numeric, dated, chunk.delimiter, locate)


def _without(text: Any, words: pa.Array) -> Any:
    gaps = pc.is_in(text, words)
    return pc.if_else(gaps, None, text) if pc.any(gaps).as_py() else text


def _plain(text: Any, kind: str | None) -> pd.Series | None:
    """A column that is empty, or all whole numbers, or all true and false."""
    if text.null_count == len(text):
        return pd.Series(
            np.full(len(text), np.datetime64("NaT", "us") if kind == "date" else np.nan)
        )
    if kind != "date" and _all(pc.match_substring_regex(text, r"^-?[0-9]+$")):
        # Leading zeros and very long numbers are the marks of a code, which stays text.
        if kind != "number" and not _all(pc.match_substring_regex(text, _WHOLE)):
            return _series(text)
        try:
            return text.cast(pa.int64()).to_pandas()
        except pa.ArrowInvalid:
            return None if kind == "number" else _series(text)
    if _all(pc.match_substring_regex(text, "(?i)^(true|false)$")):
        flags = pc.equal(pc.utf8_lower(text), "true").to_pandas()
        return flags.astype("boolean") if text.null_count else flags
    return None


def _numeric(sample: pd.Series) -> bool:
    for mark in ".,":
        numbers, wrong = parse_numbers(sample, mark)
        if mostly_numbers(numbers, sample[wrong].to_numpy()):
            return True
    return False


def _label(text: Any, decimal: str | None) -> pd.Series:
    """Labels as text, or as numbers or booleans where those print as the very same text."""
    values = text.unique().drop_null()
    if len(values) and _all(pc.match_substring_regex(values, "^(0|-?[1-9][0-9]{0,14})$")):
        numbers = text.cast(pa.int64()).to_pandas()
        return numbers.astype("Int64") if text.null_count else numbers
    if decimal == "," and _all(pc.match_substring_regex(values, "^-?[0-9]+(,0+)?$")):
        text, values = (pc.replace_substring(cells, ",", ".") for cells in (text, values))
    if len(values) and _all(pc.match_substring_regex(values, r"^-?(0|[1-9][0-9]{0,9})\.0$")):
        return text.cast(pa.float64()).to_pandas()
    if len(values) and set(values[:3].to_pylist()) <= {"True", "False"}:
        flags = pc.equal(text, "True").to_pandas()
        return flags.astype("boolean") if text.null_count else flags
    return _series(text)
