"""The errors that commands show to users without a traceback."""

import errno
from collections.abc import Callable
from typing import NamedTuple


class Parameter(NamedTuple):
    """A parameter that an error message names, with a `value` if the message needs one.

    Library code does not know how the user sets a parameter. Each entry point formats it as its own flag or key.
    """

    name: str
    value: object = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


type ParameterFormatter = Callable[[Parameter], str]


class SpectraError(Exception):
    """A failure whose message names the cause and the remedy. The arguments are its parts: text and `Parameter`s."""

    def __str__(self) -> str:
        return self.format_message(str)

    def format_message(self, format_parameter: ParameterFormatter) -> str:
        """Return the message, with each parameter written by `format_parameter`."""
        return "".join(format_parameter(part) if isinstance(part, Parameter) else str(part) for part in self.args)


class InputError(SpectraError, ValueError):
    """A graph, request or config that cannot be used as given."""


class SolverError(SpectraError):
    """The solver could not meet its guarantees, so it returns nothing."""


class StoreError(SpectraError):
    """A store or run that is missing, unfinished or corrupt, or a location that must not be overwritten."""


class NotConvergedError(SolverError):
    """A slice did not converge, and would fail again with the same plan."""


class DivergenceError(SpectraError):
    """The loss of a training is no longer finite."""


def is_network_error(error: BaseException) -> bool:
    """Return whether `error` comes from the client of an object store."""
    return any(type(cause).__module__.startswith(("botocore", "aiohttp")) for cause in (error, error.__cause__))


def format_user_error(error: BaseException, format_parameter: ParameterFormatter) -> str | None:
    """Return the cause and the remedy of `error`, or None if it is a bug that the user cannot fix.

    `format_parameter` writes the parameters that the message names.
    """
    if isinstance(error, SpectraError):
        return error.format_message(format_parameter)
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        memory = format_parameter(Parameter("memory"))
        return f"out of memory ({error}). Run the command again with a smaller {memory}; finished work is kept."
    if is_network_error(error):
        remedy = "Check the bucket, the AWS credentials and AWS_ENDPOINT_URL"
    elif isinstance(error, OSError):
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some disk space" if is_disk_full else "Check the path and its permissions"
    else:
        return None
    return f"{error}. {remedy}, then run the command again; finished work is kept."
