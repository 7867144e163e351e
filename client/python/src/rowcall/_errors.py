"""The exceptions, one for each kind of failure that a caller can act on."""

import importlib
from typing import Any


class Error(Exception):
    """The base of Rowcall's exceptions."""


class InvalidArgumentError(Error, ValueError):
    """The call is wrong as it stands."""


class NotFoundError(Error, LookupError):
    """There is no such model, table or key."""


class OutOfRangeError(Error, IndexError):
    """An id lies outside a dense table."""


class FailedPreconditionError(Error):
    """The version asked for is not held, a delta does not fit its parent, or rows their layer."""


class UnavailableError(Error, ConnectionError):
    """No server could answer. The same call may succeed later."""


class DeadlineExceededError(Error, TimeoutError):
    """The call's time ran out."""


class ResourceExhaustedError(Error):
    """The server is overloaded, or the request is beyond its limits."""

    #: "OVERLOADED" or "LIMIT_EXCEEDED"; empty from a server of release 0.1.
    reason: str = ""


class UnauthenticatedError(Error):
    """The server refused the caller's credentials."""


class DataLossError(Error):
    """A file of the repository is damaged."""


BY_STATUS: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "NOT_FOUND": NotFoundError,
    "OUT_OF_RANGE": OutOfRangeError,
    "FAILED_PRECONDITION": FailedPreconditionError,
    "UNAVAILABLE": UnavailableError,
    # A server that is stopping gives this to a call that crosses its GOAWAY.
    "CANCELLED": UnavailableError,
    "DEADLINE_EXCEEDED": DeadlineExceededError,
    "UNAUTHENTICATED": UnauthenticatedError,
    "PERMISSION_DENIED": UnauthenticatedError,
    "DATA_LOSS": DataLossError,
}


def missing_extra(module: str, extra: str, purpose: str) -> ImportError:
    return ImportError(
        f"{purpose} needs {module}; run: pip install 'rowcall[{extra}]'", name=module
    )


def require(module: str, extra: str, purpose: str) -> Any:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        # What is missing may be something that the module imports, such as Keras's backend.
        raise missing_extra(error.name or module, extra, purpose) from error
