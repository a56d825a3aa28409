"""The errors that fewshift explains to its user, each with its exit status."""


class FewshiftError(Exception):
    """A failure whose message says all that the user needs, so no traceback is shown."""

    exit_status = 1


class InputError(FewshiftError, ValueError):
    """Wrong usage or unreadable input."""

    exit_status = 2


class ContractError(FewshiftError):
    """The data broke its contract."""

    exit_status = 3


class UnavailableError(InputError):
    """Input that cannot be read just now, such as a database that is down. Flows try again."""
