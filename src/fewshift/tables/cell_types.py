"""Turn a file's columns of text into numbers, booleans and dates, by the kinds that they have."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fewshift.errors import InputError
from fewshift.findings import counted, quoted
from fewshift.tables.cells import GAPS, Locate, setting
from fewshift.tables.column import Column
from fewshift.tables.dates import as_moments, date_format, order_votes, parse_dates, unclear_date
from fewshift.tables.kinds import kind_of
from fewshift.tables.names import Roles, name_key
from fewshift.tables.numbers import as_text, decimal_votes, number_style, parse_numbers
from fewshift.tables.schema import Schema

# --- What a job and a model say of a table's columns, before any cell is read.


KEYS = ("label", "id", "group")


@dataclass(frozen=True)
class Hints:
    """``options`` are the job's `ReadOptions`. ``notes`` collects what the user should be told."""

    origin: str
    options: Any
    roles: Roles
    schema: Schema | None
    notes: list[str] = field(default_factory=list)

    @cached_property
    def _kinds(self) -> dict[str, str]:
        kinds = {column.name: column.kind for column in self.schema.columns} if self.schema else {}
        roles = {
            name: role for role in ("time", *KEYS[::-1]) if (name := getattr(self.roles, role))
        }
        kinds |= {**self.roles.types, **roles}
        return {name_key(name): kind for name, kind in kinds.items()} | kinds

    @cached_property
    def _columns(self) -> dict[str, Column]:
        return {name_key(c.name): c for c in self.schema.columns} if self.schema else {}

    @cached_property
    def known(self) -> frozenset[str]:
        """The name keys by which a header can be recognised."""
        return frozenset(map(name_key, (*self._kinds, *self.roles.ignore)))

    def kind(self, name: str) -> str | None:
        """A column's role, or its kind if the job or the model has settled that."""
        return self._kinds.get(name) or self._kinds.get(name_key(name))

    def keeps_text(self, name: str) -> bool:
        return self.kind(name) in (*KEYS, "category", "text", "vector")

    def trained(self, name: str) -> Column | None:
        """The model's column of this name."""
        return self._columns.get(name_key(name))

    def matters(self, name: str) -> bool:
        """Whether a column's values are used, so that a doubtful one is an error."""
        unused = self.schema is not None and self.kind(name) is None
        return not unused and name_key(name) not in map(name_key, self.roles.ignore)

    def note(self, text: str) -> None:
        if (note := f"{self.origin}: {text}") not in self.notes:
            self.notes.append(note)


# --- Settle what 1,234 and 03/02/2024 mean: by the job, the model, the column or the file.


# The key under `read:` that settles each kind's style.
_KEYS = {"number": "decimal", "date": "date_order"}
_MARKS = {"1,234.5": ".", "1.234,5": ",", "1234,5": ","}
_OTHER = {".": ",", ",": ".", "dmy": "mdy", "mdy": "dmy"}
_WORDS = {".": "decimal points", ",": "decimal commas"}
_WORDS |= {"dmy": "day-first dates", "mdy": "month-first dates"}
_CELLS_TO_OVERRULE = 5_000


class Styles:
    """The decimal mark and date order of each column of one file, as its chunks come.

    A cell that fits two styles is read in the model's, as it would be alone, unless the file shows
    the other style and nothing of the model's. A file that shows both is refused.
    """

    def __init__(self, hints: Hints, delimiter: str | None) -> None:
        self.hints, self.delimiter = hints, delimiter
        self.grouped = False
        # All by kind. The job's style and each column's; the first sign of the model's style, of the
        # other, and a cell that fits either; and whether such a cell has been read in the model's.
        self.given = {"number": hints.options.decimal_mark, "date": hints.options.date_order}
        self.settled: dict[str, dict[str, str]] = {"number": {}, "date": {}}
        self.usual: dict[str, str] = {}
        self.unusual: dict[str, str] = {}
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
        style = getattr(self.hints.trained(name), "style", None) or ""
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
            self.hints.note(f"the points in {quoted(name)} are taken to mark thousands.")
        return cell, where

    def _compare_with_model(self) -> None:
        unusual, usual = (" and ".join(signs.values()) for signs in (self.unusual, self.usual))
        for kind, cell in self.doubtful.items() if unusual else ():
            mixed = kind in self.unusual and (usual or kind in self.assumed)
            # Foreign dates put 1,234 in doubt. Plain floats beside the usual dates are common.
            if mixed or (kind == "number" and kind not in self.unusual | self.usual):
                both = f", but also {usual}, as in training" if usual else ""
                raise InputError(
                    f"{self.hints.origin} has {unusual}, unlike the model's training data{both}. "
                    f"So {cell} can be read in two ways. Write the file in one style, or "
                    f"{setting(_KEYS[kind])}."
                )
        self.assumed |= self.doubtful.keys() - self.unusual.keys()
        for sign in self.unusual.values():
            self.hints.note(f"it has {sign}, unlike the model's training data, and is read so.")

    def _yield_to_file(self, numbers: list[pd.Series]) -> None:
        """Give up the job's decimal mark if this one of its files plainly has the other."""
        if (mark := self.given["number"]) and numbers and not self.settled["number"]:
            text = as_text(pd.concat([cells[:_CELLS_TO_OVERRULE] for cells in numbers]))
            votes, either = decimal_votes(text)
            doubtful = pc.match_substring(text.filter(either), mark).true_count
            if not votes[mark] and votes[_OTHER[mark]] > doubtful:
                mark = self.given["number"] = _OTHER[mark]
                self.hints.note(f"its decimal mark is {mark!r}, whatever `read:` says.")
            self.settled["number"][""] = mark  # later chunks must not change it

    def _settle_doubt(self, kind: str, name: str, cell: str, where: str) -> str | None:
        """The style of a column such as 1,234 or 03/02/2024, which its own cells leave open."""
        style, seen = self._only(kind), self.settled[kind]
        if trained := self._trained(kind, name, cell):
            style = _OTHER[trained] if kind in self.unusual else trained
            if kind == "date" and not seen:
                self.hints.note(
                    f"the dates in {quoted(name)} are read as {trained}, as in training."
                )
        if kind == "date":
            if style:
                seen[name] = style
            elif self.hints.matters(name):
                raise unclear_date(name, cell, where)
        if style or kind == "date":
            return style
        if "." in cell and (self.delimiter == "," or (not seen and self.delimiter != ";")):
            return "."
        if not seen and self.delimiter == ",":
            self.hints.note(
                f"the comma in {quoted(cell)}, in column {quoted(name)}, is taken to mark "
                'thousands (`read.decimal: ","` says otherwise).'
            )
            return "."
        if not self.hints.matters(name):
            return None
        example = 'decimal: ","` or `decimal: "."'
        raise InputError(
            f"Column {quoted(name)} has {quoted(cell)} in {where}, which may be a fraction or a "
            f"number in the thousands. To settle it, {setting(example)}."
        )


# --- Turn a file's columns of text into numbers, booleans and dates, by the kinds that they have.


_GAPS = pa.array(sorted(GAPS))
_GAP_WORDS_SHOWN = 4


class Typist:
    """Types the chunks of one file, and holds on to what the earlier ones have settled.

    A stray word stays in its column of numbers or dates, for the schema or the contract to report.
    """

    def __init__(self, hints: Hints, delimiter: str | None, decimal: str | None) -> None:
        self.hints, self.decimal = hints, decimal
        self.styles = Styles(hints, delimiter)
        self.formats: dict[str, str] = {}
        self.gap_words: Counter[tuple[str, str]] = Counter()

    def typed(self, texts: dict[str, Any], locate: Locate) -> dict[str, pd.Series]:
        """Each Arrow column of text as a series. In a text file, labels may be numbers too."""
        done, styled = {}, {}
        for name, column in texts.items():
            kind, text = self.hints.kind(name), self._trimmed(column)
            values = _without(text, _GAPS)
            empty = values.null_count == len(text)
            only_kept = empty and _without(text, self._gaps(name)).null_count < len(text)
            if kind == "label" and self.decimal:
                done[name] = _labels(text, self.decimal)
            elif self.hints.keeps_text(name) or (only_kept and kind is None):
                done[name] = self.words(name, text)
            elif empty:
                done[name] = pd.Series(
                    None, range(len(text)), "M8[us]" if kind == "date" else float
                )
            elif kind != "date" and (exact := _exact(values, padded=kind == "number")) is not None:
                done[name] = exact
            else:
                kind = kind if kind in ("number", "date") else kind_of(_series(values))
                if kind in ("number", "date"):
                    styled[name] = kind, _series(values)
                else:
                    done[name] = self.words(name, text)
        styles = self.styles.settle(styled, locate)
        for name, (kind, cells) in styled.items():
            done[name] = cells
            if name in styles:
                parse = self._numbers if kind == "number" else self._dates
                values, wrong = parse(name, cells, styles[name])
                done[name] = values.astype(object).mask(wrong, cells) if wrong.any() else values
        return done

    def words(self, name: str, column: Any) -> pd.Series:
        """A column that stays text, with its spellings of a gap emptied and counted."""
        text = self._trimmed(column)
        if self.hints.kind(name) in KEYS:
            return _series(text)
        if self.hints.matters(name):
            for found in text.filter(pc.is_in(text, self._gaps(name))).value_counts().to_pylist():
                self.gap_words[name, found["values"]] += found["counts"]
        return _series(_without(text, self._gaps(name)))

    def note_gaps(self) -> None:
        """Say how many words in columns of text were read as gaps, once the file has been read."""
        found = self.gap_words.most_common(_GAP_WORDS_SHOWN)
        if some := ", ".join(
            f"{quoted(word)} in {quoted(name)} ({n:,})" for (name, word), n in found
        ):
            more = f" and {rest:,} more" if (rest := len(self.gap_words) - len(found)) else ""
            self.hints.note(
                f"read {counted(self.gap_words.total(), 'cell')} of text as gaps: {some}{more}. "
                "`read.not_missing` keeps a word as a category."
            )

    def _numbers(self, name: str, cells: pd.Series, mark: str | None) -> tuple[pd.Series, Any]:
        numbers, wrong = parse_numbers(cells, mark or ".")
        has = {
            each for each in ".," if mark and cells[~wrong].str.contains(each, regex=False).any()
        }
        if mark and has - {mark} | has & {","}:
            self.styles.grouped |= has != {mark}
            self.styles.settled["number"][name] = mark
        return pd.Series(numbers), wrong

    def _dates(self, name: str, cells: pd.Series, order: str | None) -> tuple[pd.Series, Any]:
        if self.hints.schema is None and (found := date_format(cells, order)):
            self.formats[name] = found
        column = self.hints.trained(name)
        kept = column.format if column and order in (None, column.style) else self.formats.get(name)
        seconds, wrong = parse_dates(cells, order, kept)
        return pd.Series(as_moments(seconds)), wrong

    def _trimmed(self, column: Any) -> Any:
        text = pc.utf8_trim_whitespace(pc.utf8_trim(column.cast(pa.large_string()), "\0\ufeff"))
        if pc.any(pc.or_(pc.starts_with(text, "="), pc.starts_with(text, "'"))).as_py():
            # Two ways to keep text from a spreadsheet: ="007" and '=text.
            text = pc.replace_substring_regex(text, r"""^="([^"]*)"$|^'([=+\-@])""", r"\1\2")
        return _without(text, pa.array(["", *self.hints.options.missing]))

    def _gaps(self, name: str) -> pa.Array:
        """The words for a gap in a column of text, but for those that the job or the model keeps."""
        kept = {
            *self.hints.options.not_missing,
            *getattr(self.hints.trained(name), "not_missing", ()),
        }
        return pa.array(sorted(GAPS - kept)) if kept else _GAPS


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
        if padded or all_match(text, "-?(0|[1-9][0-9]*)"):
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
