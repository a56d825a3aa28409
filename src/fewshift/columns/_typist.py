"""Turn a file's columns of text into numbers, booleans and dates, by the kinds that they have."""

from collections import Counter
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fewshift.columns._cells import GAPS, Locate
from fewshift.columns._dates import as_moments, date_format, parse_dates
from fewshift.columns._hints import KEYS, Hints
from fewshift.columns._kinds import kind_of
from fewshift.columns._numbers import parse_numbers
from fewshift.columns._styles import Styles
from fewshift.wording import counted, quoted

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
