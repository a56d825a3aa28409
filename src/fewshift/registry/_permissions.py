"""MLflow's bare refusals, as messages that name the missing permission."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow.exceptions import MlflowException

from fewshift.errors import InputError


class RefusedError(InputError):
    """MLflow's authentication did not let this user do something."""


@contextmanager
def needing(
    permission: str, kind: str, name: str, *, unless_absent: bool = False
) -> Iterator[None]:
    """Explain a refusal in the block by the ``permission`` that it takes on a named resource.

    ``unless_absent`` is for a registered model, which MLflow also refuses when it does not exist.
    """
    try:
        yield
    except MlflowException as error:
        if error.error_code == "UNAUTHENTICATED":
            raise RefusedError(
                "MLflow did not accept the login. Set MLFLOW_TRACKING_USERNAME and "
                "MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
            ) from error
        if error.error_code != "PERMISSION_DENIED":
            raise
        login = os.environ.get("MLFLOW_TRACKING_USERNAME")
        user = f"MLflow user {login!r}" if login else "MLflow user"
        start = f"No model is named {name!r}, or the" if unless_absent else "The"
        raise RefusedError(
            f"{start} {user} lacks the {permission} permission on the {kind} {name!r}. Its owner "
            "or an administrator can grant it."
        ) from error
