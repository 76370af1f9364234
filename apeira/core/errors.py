"""Every error that Apeira raises on purpose."""

from typing import Literal

SessionErrorCode = Literal[
    "not_found",
    "invalid_ref",
    "exists",
    "ambiguous",
    "busy",
    "conflict",
    "invalid_entry",
    "corrupt",
    "storage",
]


class ApeiraError(Exception):
    """The base class of Apeira's errors."""


class SessionError(ApeiraError):
    """History could not be read or changed. `code` says why."""

    def __init__(self, code: SessionErrorCode, message: str) -> None:
        super().__init__(code, message)  # Both, so that it survives pickling.
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])


class ModelError(ApeiraError):
    """A model request was refused or interrupted. `status` is the HTTP status, if any."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ContextOverflowError(ModelError):
    """The request did not fit the model's context."""


class OutputError(ModelError):
    """The model's replies did not fit the `output_type`."""


class AbortError(ApeiraError):
    """The awaited turn was aborted or interrupted."""
