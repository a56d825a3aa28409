"""Dividing one growing folder or table into an older source and the newest rows, the target."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from fewshift.columns import find_column, parse_times
from fewshift.columns.sampled import sampling_weights
from fewshift.intake._fair_labels import row_times, today_of
from fewshift.jobs.job import Job
from fewshift.readers import Table, combine, file_stamp

# The target's share of a watched table when the job has no target_rows.
_NEWEST_SHARE = 0.2


def split_stream(
    job: Job, source: Table | None, stream: list[Table]
) -> tuple[Table | None, Table | None]:
    """Return the source and the target of a stream, which is in file-name order.

    Without another source, the stream's oldest part is always source.
    """
    if not stream:
        return source, None
    # Where labels come in a table of their own, new files do not have them.
    joined = partial(combine, optional=job.label if job.labels else None)
    fewest_older = 0 if source is not None else 1
    one_table = not isinstance(job.watch, str) or file_stamp(job.watch) is not None
    if one_table or job.target_rows or job.target_window:
        whole = joined(stream)
        rows = len(whole.frame)
        order = np.argsort(_times(whole, job.time), kind="stable") if job.time else np.arange(rows)
        cut = max(rows - _target_size(job, whole, order), 0)
        if cut < fewest_older or cut == rows:
            cut = rows
        older = [whole.take(np.sort(order[:cut]))] if cut or source is None else []
        newer = [whole.take(np.sort(order[cut:]))] if cut < rows else []
    else:
        if time := job.time:
            # By the median, so that one mistyped date cannot keep a file the newest for ever.
            stream = sorted(stream, key=lambda table: np.median(_times(table, time)))
        cut = max(len(stream) - job.target_files, fewest_older)
        older, newer = stream[:cut], stream[cut:]
    return joined(older if source is None else [source, *older]), joined(newer) if newer else None


def _target_size(job: Job, whole: Table, order: NDArray) -> int:
    """Count the newest rows that are the target. With both keys, the rows bound the window."""
    weights = sampling_weights(whole.frame)
    weights = np.ones(len(order)) if weights is None else weights[order[::-1]]
    wanted = job.target_rows or round(weights.sum() * (1 if job.target_window else _NEWEST_SHARE))
    count = int(np.searchsorted(np.cumsum(weights), wanted + 0.5))
    if job.target_window is None:
        return count
    times = row_times(job, whole)
    return min(count, int(np.sum(times > today_of(times) - job.target_window)))


def _times(table: Table, name: str) -> NDArray:
    """Parse the rows' times. A row without one counts as the oldest."""
    times = parse_times(table.frame[find_column(table.frame, name, table.origin)], table.locate)
    return np.nan_to_num(times, nan=-np.inf)
