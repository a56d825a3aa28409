"""The shape of an output: its columns, and which ids its key can hold."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import pandas as pd
import pyarrow as pa

from fewshift.errors import FewshiftError, InputError
from fewshift.findings import listed
from fewshift.jobs.job import Job
from fewshift.model.model import Model
from fewshift.pyfunc import PROBABILITY, SCORED_AT, VERSION
from fewshift.tables.names import AUDIT
from fewshift.tables.row_ids import UUID, canonical_ids, plain_ids

# Without an id, the output has these two. A change to how keys are made needs another column name.
ROW_KEY, ROW_ORIGIN = "row_key", "row_origin"

_CLASS_TYPES = {"b": pa.bool_(), "i": pa.int64(), "f": pa.float64()}
_NUMBER = r"[+-]?[0-9]+(\.[0-9]*)?"


class Batch(NamedTuple):
    """Some answers, and a block of the record that is kept beside them. Either may be empty."""

    answers: pd.DataFrame
    record: bytes = b""


@dataclass(frozen=True)
class KeyType:
    """What an output's key column ``holds``: numbers below ``bound``, or text of ``longest``."""

    holds: Literal["text", "whole numbers", "numbers", "UUIDs"] = "text"
    bound: float = 2.0**63
    longest: int | None = None
    refuses_nul: bool = False

    def spelled(self, cells: pd.Series) -> pd.Series:
        """Return ids as they read back from the column. Among numbers, 007 and 7 are one id.

        >>> KeyType("numbers").spelled(pd.Series(["007", "1.50", "A01"])).tolist()
        ['7', '1.5', 'A01']
        """
        ids = plain_ids(cells)
        if self.holds == "UUIDs":
            return canonical_ids(ids)
        if self.holds == "text" or ids.dtype.kind == "i":
            return ids
        numbers = ids.str.replace(r"^\+?(-?)0*([0-9])", r"\1\2", regex=True)
        numbers = numbers.str.replace(r"(\.[0-9]*[1-9])0*$|\.0*$", r"\1", regex=True)
        return numbers.where(ids.str.fullmatch(_NUMBER), ids)

    def misfits(self, ids: pd.Series) -> Iterator[tuple[pd.Series, str]]:
        """Yield masks of the `spelled` ids that the column cannot take, each with what it takes."""
        if ids.dtype.kind == "i" and self.holds.endswith("numbers"):
            yield ids.astype(float).abs() >= self.bound, f"numbers below {self.bound:,.0f}"
            return
        text = ids.astype("str")
        if self.refuses_nul:
            yield text.str.contains("\0", regex=False), "no NUL character"
        if self.longest:
            yield text.str.len() > self.longest, f"at most {self.longest:,} characters"
        if self.holds == "UUIDs":
            yield ~text.str.fullmatch(UUID), self.holds
        elif self.holds != "text" and self.bound < float("inf"):
            fits = text.str.fullmatch(_NUMBER if self.holds == "numbers" else "-?[0-9]+")
            yield ~fits, self.holds
            size = text.where(fits).astype(float).abs()
            yield size >= self.bound, f"numbers below {self.bound:,.0f}"


def key_column(job: Job) -> str:
    return job.id or ROW_KEY


def answer_shape(job: Job, model: Model) -> pa.Schema:
    """Return the output's columns. The key is text here, and the output may make it whole numbers."""
    text, number = pa.string(), pa.float64()
    fields = [(key_column(job), text), *([] if job.id else [(ROW_ORIGIN, text)])]
    fields.append(("prediction", _CLASS_TYPES.get(model.class_array.dtype.kind, text)))
    fields += [(f"{PROBABILITY}{label}", number) for label in model.classes]
    for place in range(1, 1 + (job.score.reasons if job.score else 0)):
        reason = f"reason_{place}"
        fields += [(reason, text), (f"{reason}_value", text), (f"{reason}_effect", number)]
    fields += [(AUDIT, pa.bool_())] if job.score and job.score.audit else []
    fields += [(VERSION, pa.int64()), (SCORED_AT, pa.timestamp("us", "UTC"))]
    if len(dict(fields)) < len(fields):
        raise InputError(f"The id {job.id!r} is also the name of an answer's column. Rename it.")
    return pa.schema(fields)


def with_whole_key(shape: pa.Schema) -> pa.Schema:
    return shape.set(0, shape.field(0).with_type(pa.int64()))


def has_whole_ids(batches: Iterable[Batch], key: str) -> bool:
    """Tell whether every id is typed as a whole number, as the key of a new output then is."""
    return all(answers[key].dtype.kind == "i" for answers, _ in batches if len(answers))


def as_arrow(answers: pd.DataFrame, shape: pa.Schema) -> pa.Table:
    """Return answers in the output's types, with nulls in the columns that they lack."""

    def column(field: pa.Field) -> pa.Array:
        if field.name not in answers:
            return pa.nulls(len(answers), field.type)
        cells = answers[field.name]
        return pa.array(
            cells.astype("str") if field.type == pa.string() else cells, from_pandas=True
        )

    return pa.table(list(map(column, shape)), shape.names).cast(shape)


def other_shape(output: object, lacking: Sequence[str], remedy: str) -> InputError:
    return InputError(
        f"The output, {output}, has another shape than this job's answers: it lacks the "
        f"{'column' if len(lacking) == 1 else 'columns'} {listed(lacking, 12)}. Nothing was "
        f"written. {remedy}"
    )


def lost_race(output: object) -> FewshiftError:
    return FewshiftError(
        f"Another process added to {output} during this run, so this one added nothing. Give each "
        "job its own output, and run a job against one MLflow store."
    )
