"""Any failure as one message and an exit status."""

import errno
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from fewshift.errors import FewshiftError, UnavailableError
from fewshift.redaction import without_secrets
from fewshift_flows.settings import prefect_url

_LONGEST = 400


def explain(error: BaseException) -> tuple[str, int]:
    """Return a failure's message, without credentials, and its exit status."""
    if isinstance(error, FewshiftError):
        return without_secrets(str(error)), error.exit_status
    text = " ".join(without_secrets(str(error)).split())[:_LONGEST]
    if getattr(error, "errno", None) == errno.ENOSPC or re.search("disk is full|No space", text):
        return "The disk is full. Free some space and run the command again.", 1
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}.", 1
    mlflow = sys.modules.get("mlflow.exceptions")
    if mlflow is not None and isinstance(error, mlflow.MlflowException):
        if re.search("Max retries exceeded|Connection (refused|aborted)|timed out", str(error)):
            address = without_secrets(os.environ.get("MLFLOW_TRACKING_URI", "its address"))
            return f"The MLflow server at {address} does not answer.", 1
        return f"MLflow failed: {text}", 1
    if re.search("Failed to reach API", text):
        return (
            f"The Prefect server at {without_secrets(prefect_url())} does not answer. With "
            "PREFECT_API_URL set to nothing, fewshift starts one of its own."
        ), 1
    return f"Unexpected {type(error).__name__}: {text} (FEWSHIFT_DEBUG=1 shows where.)", 1


def is_passing(error: object) -> bool:
    """Tell whether trying again may help."""
    return isinstance(error, UnavailableError | ConnectionError | TimeoutError)


@contextmanager
def secrets_withheld() -> Iterator[None]:
    """Replace an error that holds a secret, or whose causes do: Prefect stores its traceback."""
    try:
        yield
    except Exception as error:
        told = "".join(traceback.format_exception(error))
        if (clean := without_secrets(told)) == told:
            raise
        message, status = explain(error)
        stand_in = (UnavailableError if is_passing(error) else FewshiftError)(message)
        stand_in.exit_status = status
        if isinstance(error, FewshiftError):
            stand_in = type(error).__new__(type(error), message)
            vars(stand_in).update(vars(error))
        stand_in.__notes__ = [clean]
        raise stand_in from None
