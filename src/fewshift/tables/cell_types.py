"""Give the columns of a file's chunks their dtypes: numbers, booleans, dates or text.

Digests and row keys hash the frames that are made here, so their values and dtypes must not change.
"""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fewshift.errors import InputError
from fewshift.findings import counted, quoted
from fewshift.tables.cells import GAPS, Locate, as_text, setting
from fewshift.tables.chunks import KEYS, Chunk, Request, from_values
from fewshift.tables.dates import (
    Date,
    as_moments,
    date_format,
    last_year_of,
    order_votes,
    parse_dates,
    unclear_date,
    utc_offsets,
)
from fewshift.tables.kinds import converted_kind
from fewshift.tables.numbers import decimal_votes, number_style, parse_numbers
from fewshift.tables.vectors import lists_as_text

GAP_ARRAY = pa.array(sorted(GAPS))
INTEGER = "-?(0|[1-9][0-9]*)"
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_GAP_WORDS_SHOWN = 4

# The kinds that are written in one of two styles, and the key under `read:` that settles each.
_STYLE_KEYS = {"number": "decimal", "date": "date_order"}
_MARKS = {"1,234.5": ".", "1.234,5": ",", "1234,5": ","}
_OTHER = {".": ",", ",": ".", "dmy": "mdy", "mdy": "dmy"}
_WORDS = {".": "decimal points", ",": "decimal commas"}
_WORDS |= {"dmy": "day-first dates", "mdy": "month-first dates"}
# So many cells of each column show whether a file has another decimal mark than the job says.
_CELLS_TO_OVERRULE = 5_000


class CellTypes:
    """Types the chunks of one file, and holds on to what the earlier ones have settled.

    A word among numbers or dates stays in its column, for the schema or the contract to report.
    """

    def __init__(self, request: Request, delimiter: str | None) -> None:
        self._request, self._styles = request, _Styles(request, delimiter)
        self._formats: dict[str, str] = {}
        self._last_years: dict[str, int | None] = {}
        self._offsets: dict[str, tuple[int, ...]] = {}
        self._gap_words: Counter[tuple[str, str]] = Counter()

    def frame(self, chunk: Chunk) -> pd.DataFrame:
        """Return a chunk as a frame whose ``attrs`` say how the file is written."""
        request, cells = self._request, chunk.cells
        columns = {}
        for name, column in zip(cells.column_names, cells.columns, strict=True):
            if column.type == pa.float64() and chunk.decimal:
                self._styles.see_floats(name, column, chunk.decimal)
            columns[name] = self._from_arrow(name, column)
        typed = {name: column for name, column in columns.items() if isinstance(column, pd.Series)}
        texts = {name: c for name, c in columns.items() if name not in typed and c.type in _TEXT}
        typed |= self._from_texts(texts, chunk)
        # Arrow converts the remaining columns all at once, which is much faster for a wide table.
        plain = {name: column for name, column in columns.items() if name not in typed}
        frame = (
            pa.table(plain).to_pandas() if plain else pd.DataFrame(index=range(len(chunk.numbers)))
        )
        if typed:
            frame = pd.concat([frame, pd.DataFrame(typed)], axis=1)[list(columns)]
        if request.options.missing:
            self._blank_missing_numbers(frame)
        attrs = {
            "styles": self._styles.summary(),
            "date_formats": dict(self._formats),
            "utc_offsets": {name: found for name, found in self._offsets.items() if found},
            "durations": tuple(f.name for f in cells.schema if pa.types.is_duration(f.type)),
            "not_missing": request.options.not_missing,
        }
        frame.attrs = {key: value for key, value in attrs.items() if value}
        return frame

    def note_gaps(self) -> None:
        """Say how many words in columns of text were read as gaps, once the file has been read."""
        if not (found := self._gap_words.most_common(_GAP_WORDS_SHOWN)):
            return
        some = ", ".join(f"{quoted(word)} in {quoted(name)} ({n:,})" for (name, word), n in found)
        more = f" and {rest:,} more" if (rest := len(self._gap_words) - len(found)) else ""
        self._request.note(
            "words_as_gaps",
            f"read {counted(self._gap_words.total(), 'cell')} of text as gaps: {some}{more}. "
            "`read.not_missing` keeps a word as a category.",
            *dict.fromkeys(name for name, _ in self._gap_words),
        )

    def _from_arrow(self, name: str, column: Any) -> Any:
        """A column as text, as an Arrow type that pandas takes well, or as a finished series."""
        stored, types = column.type, pa.types
        if stored in (pa.float64(), pa.float32(), *_TEXT):
            return column
        kind = self._request.kind(name)
        if types.is_dictionary(stored):
            column = column.cast(stored := stored.value_type)
            if kind in (None, "category") and stored in _TEXT:
                return self._words(name, column).astype("category")
            if kind in (None, "category") and types.is_integer(stored):
                return _integers(column).astype("category")
            return self._from_arrow(name, column)
        if types.is_integer(stored):
            return _integers(column) if kind in KEYS and column.null_count else column
        if types.is_boolean(stored):
            return column.to_pandas().astype("boolean") if column.null_count else column
        if types.is_timestamp(stored) or types.is_date(stored):
            if getattr(stored, "tz", None):
                self._offsets[name] = utc_offsets(column.to_pandas())
            return column.cast(pa.timestamp("us"), safe=False)
        if types.is_duration(stored):
            return column.to_pandas().dt.total_seconds()
        if types.is_null(stored) or types.is_floating(stored) or types.is_decimal(stored):
            column = column.cast(pa.string()) if types.is_decimal(stored) else column
            return column.cast(pa.string() if kind in KEYS else pa.float64())
        if types.is_floating(getattr(stored, "value_type", stored)) and kind in (None, "vector"):
            return lists_as_text(column)
        return from_values(column.to_pylist()).cast(pa.string())

    def _from_texts(self, texts: dict[str, Any], chunk: Chunk) -> dict[str, pd.Series]:
        """Each column of text as a series. Numbers and dates wait for the styles that all show."""
        request, done, styled = self._request, {}, {}
        for name, column in texts.items():
            kind, text = request.kind(name), self._trimmed(column)
            values = _without(text, GAP_ARRAY)
            empty = values.null_count == len(text)
            only_kept = empty and _without(text, self._gaps(name)).null_count < len(text)
            if kind == "label" and chunk.decimal:  # a text file, whose labels have no other type
                done[name] = _labels(text, chunk.decimal)
            elif request.keeps_text(name) or (only_kept and kind is None):
                done[name] = self._words(name, text)
            elif empty:
                dtype = "M8[us]" if kind == "date" else float
                done[name] = pd.Series(None, range(len(text)), dtype)
            elif kind != "date" and (exact := _exact(values, padded=kind == "number")) is not None:
                done[name] = exact
            elif kind := kind if kind in _STYLE_KEYS else converted_kind(_series(values)):
                styled[name] = kind, _series(values)
            else:
                done[name] = self._words(name, text)
        styles = self._styles.settle(
            styled, lambda at: f"{chunk.unit} {chunk.numbers[at]:,} of {request.origin}"
        )
        for name, (kind, cells) in styled.items():
            done[name] = cells
            if name in styles:
                parse = self._numbers if kind == "number" else self._dates
                values, wrong = parse(name, cells, styles[name])
                done[name] = values.astype(object).mask(wrong, cells) if wrong.any() else values
        return done

    def _words(self, name: str, column: Any) -> pd.Series:
        """A column that stays text, with its spellings of a gap emptied and counted."""
        text = self._trimmed(column)
        if self._request.kind(name) in KEYS:
            return _series(text)
        if self._request.matters(name):
            for found in text.filter(pc.is_in(text, self._gaps(name))).value_counts().to_pylist():
                self._gap_words[name, found["values"]] += found["counts"]
        return _series(_without(text, self._gaps(name)))

    def _numbers(self, name: str, cells: pd.Series, mark: str | None) -> tuple[pd.Series, Any]:
        numbers, wrong = parse_numbers(cells, mark or ".")
        if mark:
            self._styles.see_numbers(name, cells[~wrong], mark)
        return pd.Series(numbers), wrong

    def _dates(self, name: str, cells: pd.Series, order: str | None) -> tuple[pd.Series, Any]:
        if self._request.schema is None and (found := date_format(cells, order)):
            self._formats[name] = found
        column = self._request.trained(name)
        kept = (
            column.format if column and order in (None, column.style) else self._formats.get(name)
        )
        if isinstance(column, Date) and column.latest is not None:
            self._last_years[name] = column.known_last_year
        elif not self._last_years.get(name):
            self._last_years[name] = last_year_of(cells, order, kept)
        self._offsets[name] = utc_offsets(cells)
        seconds, wrong = parse_dates(cells, order, kept, self._last_years[name])
        return pd.Series(as_moments(seconds)), wrong

    def _trimmed(self, column: Any) -> Any:
        text = pc.utf8_trim_whitespace(pc.utf8_trim(column.cast(pa.large_string()), "\0\ufeff"))
        if pc.any(pc.or_(pc.starts_with(text, "="), pc.starts_with(text, "'"))).as_py():
            # Two ways to keep text from a spreadsheet: ="007" and '=text.
            text = pc.replace_substring_regex(text, r"""^="([^"]*)"$|^'([=+\-@])""", r"\1\2")
        return _without(text, pa.array(["", *self._request.options.missing]))

    def _gaps(self, name: str) -> pa.Array:
        """The words for a gap in a column of text, but for those that the job or the model keeps."""
        column = self._request.trained(name)
        kept = {*self._request.options.not_missing, *(column.not_missing if column else ())}
        return pa.array(sorted(GAPS - kept)) if kept else GAP_ARRAY

    def _blank_missing_numbers(self, frame: pd.DataFrame) -> None:
        """Make gaps of the numbers that the job lists as ``missing``, however they are spelled."""
        codes = parse_numbers(pd.Series(self._request.options.missing))[0]
        for name, numbers in frame.select_dtypes("number").items():
            if (gaps := numbers.isin(codes[~np.isnan(codes)])).any():
                exact = self._request.keeps_text(name) and numbers.dtype.kind == "i"
                frame[name] = (numbers.astype("Int64") if exact else numbers).mask(gaps)


class _Styles:
    """The decimal mark and date order of each column of one file, as its chunks come.

    A cell that fits two styles is read in the model's, as it would be alone, unless the file shows
    the other style and nothing of the model's. A file that shows both is refused.
    """

    def __init__(self, request: Request, delimiter: str | None) -> None:
        self.request, self.delimiter = request, delimiter
        self.grouped = False  # whether any number has marks between its thousands
        # All that follows is by kind. The job's style, and that of each column so far:
        self.given = {"number": request.options.decimal_mark, "date": request.options.date_order}
        self.settled: dict[str, dict[str, str]] = {"number": {}, "date": {}}
        # The first sign of the model's style, and of the other, in words for a message:
        self.usual: dict[str, str] = {}
        self.unusual: dict[str, str] = {}
        # The first cell that fits either style, and whether one has been read in the model's:
        self.doubtful: dict[str, str] = {}
        self.assumed: set[str] = set()

    def summary(self) -> dict[str, str]:
        """How this file spells dates and numbers, so that a model can take the same text later."""
        given = self.given["number"]
        number = number_style(given or self._only("number"), grouped=self.grouped or given == ".")
        styles = {"date": self._only("date"), "number": number}
        return {kind: style for kind, style in styles.items() if style}

    def see_floats(self, name: str, column: Any, mark: str) -> None:
        """Take note of a column that the parser has converted, with this decimal mark."""
        self.settled["number"].setdefault(name, mark)
        if self._trained("number", name) and pc.any(pc.not_equal(pc.floor(column), column)).as_py():
            self._see_sign("number", name, mark)

    def see_numbers(self, name: str, cells: pd.Series, mark: str) -> None:
        """Take note of text that has been read with this decimal mark, if it has more than points."""
        marks = {each for each in ".," if cells.str.contains(each, regex=False).any()}
        if marks - {mark} or "," in marks:
            self.grouped |= marks != {mark}
            self.settled["number"][name] = mark

    def settle(self, columns: dict[str, tuple[str, pd.Series]], locate: Locate) -> dict[str, Any]:
        """The style of each column of this kind and these cells, less unused ones that stay open."""
        self._yield_to_file([cells for kind, cells in columns.values() if kind == "number"])
        doubts = {name: self._see(name, *column, locate) for name, column in columns.items()}
        self._compare_with_model()
        styles = {}
        for name, (kind, _) in columns.items():
            style, doubt = self.given[kind] or self.settled[kind].get(name), doubts[name]
            if style or not doubt or (style := self._settle_doubt(kind, name, *doubt)):
                styles[name] = style
        return styles

    def _only(self, kind: str) -> str | None:
        styles = set(self.settled[kind].values())
        return styles.pop() if len(styles) == 1 else None

    def _trained(self, kind: str, name: str, cell: str = ",") -> str | None:
        """The style in which the model reads a column's doubtful cell, unless the job has another."""
        style = getattr(self.request.trained(name), "style", None) or ""
        # A model that never saw a point between thousands still takes plain floats.
        if style == "1234,5" and "," not in cell and self.delimiter != ";":
            return None
        style = _MARKS.get(style, style)
        return style if style in _OTHER and self.given[kind] in (None, style) else None

    def _see_sign(self, kind: str, name: str, style: str) -> None:
        signs = self.usual if style == self._trained(kind, name) else self.unusual
        signs.setdefault(kind, f"{_WORDS[style]} in {quoted(name)}")

    def _see(
        self, name: str, kind: str, cells: pd.Series, locate: Locate
    ) -> tuple[str, str] | None:
        """Count the styles that the cells prove. Returns the first that fits either, and its place."""
        trained = self._trained(kind, name)
        if not trained and (name in self.settled[kind] or (kind == "number" and self.given[kind])):
            return None
        votes, either = (decimal_votes if kind == "number" else order_votes)(as_text(cells))
        if votes or (self.given[kind] and either.any()):
            self.settled[kind].setdefault(name, self.given[kind] or votes.most_common(1)[0][0])
        for style in votes:
            if trained and self.given[kind] in (None, style):
                self._see_sign(kind, name, style)
        if self.given[kind] or not either.any():
            return None
        cell, where = cells.iloc[either.argmax()], locate(int(either.argmax()))
        if self._trained(kind, name, cell):
            self.doubtful.setdefault(kind, f"{quoted(cell)} in {where}")
        elif trained and self._only(kind) == ",":
            self.request.note(
                "thousands_assumed",
                f"the points in {quoted(name)} are taken to mark thousands.",
                name,
            )
        return cell, where

    def _compare_with_model(self) -> None:
        unusual, usual = (" and ".join(signs.values()) for signs in (self.unusual, self.usual))
        for kind, cell in self.doubtful.items() if unusual else ():
            mixed = kind in self.unusual and (usual or kind in self.assumed)
            # Foreign dates put 1,234 in doubt. Plain floats beside the usual dates are common.
            if mixed or (kind == "number" and kind not in self.unusual | self.usual):
                both = f", but also {usual}, as in training" if usual else ""
                raise InputError(
                    f"{self.request.origin} has {unusual}, unlike the model's training data{both}. "
                    f"So {cell} can be read in two ways. Write the file in one style, or "
                    f"{setting(_STYLE_KEYS[kind])}."
                )
        self.assumed |= self.doubtful.keys() - self.unusual.keys()
        for sign in self.unusual.values():
            self.request.note(
                "other_style",
                f"it has {sign}, unlike the model's training data, and is read so.",
                severity="warning",
            )

    def _yield_to_file(self, numbers: list[pd.Series]) -> None:
        """Give up the job's decimal mark if this one of its files plainly has the other."""
        if (mark := self.given["number"]) and numbers and not self.settled["number"]:
            text = as_text(pd.concat([cells[:_CELLS_TO_OVERRULE] for cells in numbers]))
            votes, either = decimal_votes(text)
            doubtful = pc.match_substring(text.filter(either), mark).true_count
            if not votes[mark] and votes[_OTHER[mark]] > doubtful:
                mark = self.given["number"] = _OTHER[mark]
                self.request.note(
                    "decimal_overruled", f"its decimal mark is {mark!r}, whatever `read:` says."
                )
            self.settled["number"][""] = mark  # later chunks must not change it

    def _settle_doubt(self, kind: str, name: str, cell: str, where: str) -> str | None:
        """The style of a column such as 1,234 or 03/02/2024, which its own cells leave open."""
        style, seen = self._only(kind), self.settled[kind]
        if trained := self._trained(kind, name, cell):
            style = _OTHER[trained] if kind in self.unusual else trained
            if kind == "date" and not seen:
                text = f"the dates in {quoted(name)} are read as {trained}, as in training."
                self.request.note("date_order_assumed", text, name)
        if kind == "date":
            if style:
                seen[name] = style
            elif self.request.matters(name):
                raise InputError(unclear_date(name, cell, where))
        if style or kind == "date":
            return style
        return self._guess_mark(name, cell, where)

    def _guess_mark(self, name: str, cell: str, where: str) -> str | None:
        """The decimal mark that the delimiter suggests, where no column of the file proves one."""
        seen = self.settled["number"]
        if "." in cell and (self.delimiter == "," or (not seen and self.delimiter != ";")):
            return "."
        if not seen and self.delimiter == ",":
            self.request.note(
                "thousands_assumed",
                f"the comma in {quoted(cell)}, in column {quoted(name)}, is taken to mark "
                'thousands (`read.decimal: ","` says otherwise).',
                name,
            )
            return "."
        if not self.request.matters(name):
            return None
        example = 'decimal: ","` or `decimal: "."'
        raise InputError(
            f"Column {quoted(name)} has {quoted(cell)} in {where}, which may be a fraction or a "
            f"number in the thousands. To settle it, {setting(example)}."
        )


def all_match(text: Any, pattern: str) -> bool:
    """Whether an Arrow column has text, all of which is of this pattern."""
    return bool(pc.all(pc.match_substring_regex(text, f"^({pattern})$")).as_py())


def _series(text: Any) -> pd.Series:
    return pd.Series(pd.array(text, dtype="str"))


def _without(text: Any, words: pa.Array) -> Any:
    gaps = pc.is_in(text, words)
    return pc.if_else(gaps, None, text) if pc.any(gaps).as_py() else text


def _flags(text: Any) -> pd.Series:
    flags = pc.equal(pc.utf8_lower(text), "true").to_pandas()
    return flags.astype("boolean") if text.null_count else flags


def _exact(text: Any, *, padded: bool) -> pd.Series | None:
    """True and false, or digits: as integers, or as text where that would lose some of them."""
    if not all_match(text[:1].fill_null("0"), "(?i)true|false|-?[0-9]+"):
        return None
    if all_match(text, "-?[0-9]+"):
        if padded or all_match(text, INTEGER):
            with suppress(pa.ArrowInvalid):
                return text.cast(pa.int64()).to_pandas()
        return None if padded else _series(text)
    return _flags(text) if all_match(text, "(?i)true|false") else None


def _labels(text: Any, decimal: str) -> pd.Series:
    """Labels as text, or as numbers or booleans where those print as the very same text."""
    values = text.unique()
    if all_match(values, "0|-?[1-9][0-9]{0,14}"):
        numbers = text.cast(pa.int64()).to_pandas()
        return numbers.astype("Int64") if text.null_count else numbers
    if decimal == "," and all_match(values, "-?[0-9]+(,0+)?"):
        text, values = (pc.replace_substring(cells, ",", ".") for cells in (text, values))
    if all_match(values, r"-?(0|[1-9][0-9]{0,9})\.0"):
        return text.cast(pa.float64()).to_pandas()
    return _flags(text) if all_match(values, "True|False") else _series(text)


def _integers(column: Any) -> pd.Series:
    return column.to_pandas(types_mapper={column.type: pd.Int64Dtype()}.get)
