"""The columns of a scored row, and the checks that both kinds of output share."""

from collections.abc import Iterable, Sequence

import pandas as pd
import pyarrow as pa

from fewshift.errors import InputError
from fewshift.jobs.job import Job
from fewshift.model import Model
from fewshift.scoring.batch._keys import ROW_ORIGIN, key_column, plain_ids
from fewshift.wording import listed, quoted

VERSION, SCORED_AT, PROBABILITY = "model_version", "scored_at", "probability_"
_CLASS_TYPES = {"b": pa.bool_(), "i": pa.int64(), "f": pa.float64()}


def answer_shape(job: Job, model: Model) -> pa.Schema:
    """Return the output's columns. The key is text here; `with_key_type` settles it."""
    text, number = pa.string(), pa.float64()
    fields = [(key_column(job), text), *([] if job.id else [(ROW_ORIGIN, text)])]
    fields.append(("prediction", _CLASS_TYPES.get(model.class_array.dtype.kind, text)))
    fields += [(f"{PROBABILITY}{label}", number) for label in model.classes]
    for place in range(1, 1 + (job.score.reasons if job.score else 0)):
        reason = f"reason_{place}"
        fields += [(reason, text), (f"{reason}_value", text), (f"{reason}_effect", number)]
    fields += [(VERSION, pa.int64()), (SCORED_AT, pa.timestamp("us", "UTC"))]
    if len(dict(fields)) < len(fields):
        raise InputError(f"The id {job.id!r} is also the name of an answer's column. Rename it.")
    return pa.schema(fields)


def with_key_type(
    shape: pa.Schema, answers: Iterable[pd.DataFrame], *, whole: bool | None
) -> pa.Schema:
    """Give the key whole numbers if the output has them, or in a new one if every id is so typed."""
    if whole is None:
        whole = all(frame[shape.names[0]].dtype.kind == "i" for frame in answers)
    return shape.set(0, shape.field(0).with_type(pa.int64())) if whole else shape


def as_arrow(answers: pd.DataFrame, shape: pa.Schema, output: object) -> pa.Table:
    """Return answers in the output's types. An id must read back as it was written."""
    answers, key = answers.reindex(columns=shape.names), shape.field(0)
    ids = answers[key.name]
    if key.type == pa.int64() and ids.dtype.kind != "i":
        if (other := ~plain_ids(ids).str.fullmatch(r"0|-?[1-9][0-9]{0,17}")).any():
            raise InputError(
                f"The column {key.name!r} of {output} holds whole numbers, and a new row has the id "
                f"{quoted(ids[other].iloc[0])}. Make it a column of text, or correct the id."
            )
        answers[key.name] = ids.astype("int64")
    columns = [
        answers[field.name].astype("str") if field.type == pa.string() else answers[field.name]
        for field in shape
    ]
    return pa.table([pa.array(cells, from_pandas=True) for cells in columns], shape.names).cast(
        shape
    )


def other_shape(output: object, lacking: Sequence[str], remedy: str) -> InputError:
    return InputError(
        f"The output, {output}, has another shape than this job's answers: it lacks the "
        f"{'column' if len(lacking) == 1 else 'columns'} {listed(lacking, 12)}. Nothing was "
        f"written. {remedy}"
    )
