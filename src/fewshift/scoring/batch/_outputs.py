"""Where a job's answers go."""

from pathlib import Path

from fewshift.errors import InputError
from fewshift.jobs.job import Job
from fewshift.jobs.scoring import scoring_input, scoring_output
from fewshift.readers import absolute
from fewshift.scoring.batch._folder import Folder
from fewshift.scoring.batch._keys import key_column
from fewshift.scoring.batch._sql_output import SqlOutput

Output = Folder | SqlOutput


def open_output(job: Job) -> Output:
    """Return the job's output. Nothing is read or made yet."""
    output = scoring_output(job)
    if not isinstance(output, str):
        return SqlOutput(output.url_env, output.table, key_column(job))
    for read in (scoring_input(job), job.watch, job.source, job.target, job.labels):
        if isinstance(read, str) and Path(absolute(output)).is_relative_to(absolute(read)):
            raise InputError(
                f"score.output lies in {read}, so the job would read its own answers as rows. "
                "Name a folder outside it."
            )
    return Folder(output.rstrip("/"), key_column(job))
