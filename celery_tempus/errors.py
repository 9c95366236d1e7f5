"""Every exception that the package raises or asks its users to raise."""

from __future__ import annotations

from typing import Any


class TempusError(Exception):
    """Base of the errors whose message is meant for a person."""


class InvalidInput(TempusError, ValueError):
    """A job, an argument or a setting was refused. Nothing was changed."""

    def __init__(self, message: str, fields: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.fields = fields or {}  # what is wrong with each, where that is known


class NotFound(TempusError, LookupError):
    """No job or run has that name."""


class Forbidden(TempusError):
    """The user or API key lacks the right to do that."""


class Conflict(TempusError):
    """The name is taken, or the job or run is in a state that does not allow the request."""


class StoreError(TempusError):
    """The store cannot be used as it is configured."""


class StoreUnavailable(StoreError):
    """The database did not answer. Trying again later may work."""

    may_be_about_a_row = False  # a server has failed one statement, and may well take others


class StoreInDoubt(StoreUnavailable):
    """The database was lost during a change, which may have been made. Look before trying again."""


class BrokerUnavailable(TempusError):
    """The broker did not answer. Trying again later may work."""


class NoRetry(Exception):
    """Raise it from a task to fail the run at once, whatever its retry policy."""


class HttpError(Exception):
    """An HTTP job's request did not succeed. `result` is what the run keeps of the reply."""

    def __init__(self, message: str, result: Any = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.result = result
        self.retry_after = retry_after


class HttpTimeout(HttpError):
    """The client gave up. The target may still be working."""


class RunFailed(TempusError):
    """The awaited run ended without succeeding. `run` is its `Run`."""

    def __init__(self, message: str, run: Any = None) -> None:
        super().__init__(message)
        self.run = run
