"""What a job scores, and where the answers go."""

from fewshift.errors import InputError
from fewshift.jobs._values import SqlTable
from fewshift.jobs.job import Job
from fewshift.readers import Location


def scoring_output(job: Job) -> str | SqlTable:
    if job.score is None:
        raise InputError(
            f"The job {job.name} does not say where its answers go. Add `score: {{output: "
            "predictions/}`, or `score: {output: {url_env: NAME, table: predictions}}`."
        )
    return job.score.output


def scoring_input(job: Job) -> Location:
    if (location := (job.score and job.score.input) or job.watch or job.target) is None:
        raise InputError(
            f"The job {job.name} names no rows to score. Give it score.input, watch or target."
        )
    return location
