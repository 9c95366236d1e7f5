"""The arguments of a workflow's errback, which are those that Celery gives.

Its row has the failed step's id as the first argument, and the rest of the failure as an option. A task that
takes `(request, exc, traceback)` gets those in place of the id.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from celery import Celery, Task
from celery.app.task import Context as Request
from celery.exceptions import ChordError, TimeLimitExceeded, WorkerLostError

from celery_tempus.celery_hooks.tasks import is_bound, own_function
from celery_tempus.errors import RunFailed
from celery_tempus.model import codec
from celery_tempus.model.text import storable

_BY_ENDING: dict[str, type[Exception]] = {"lost": WorkerLostError, "timeout": TimeLimitExceeded}


def encode_exception(error: BaseException) -> str:
    """Encode an exception as Celery's result backends do for JSON."""
    text, is_whole = codec.encode_result(error.args)
    try:
        arguments = codec.decode(text) if is_whole else [storable(str(error))]
    except Exception:  # its `__str__` is users' code
        arguments = []
    kind = type(error)
    return codec.encode_nested(
        {"exc_type": kind.__qualname__, "exc_module": kind.__module__, "exc_message": arguments}
    )


def exception_of(
    app: Celery, encoded: Mapping[str, Any] | None, state: str, error: str | None
) -> BaseException:
    """Make a failed step's exception again, or one that stands for its ending."""
    if encoded:
        rebuilt: BaseException = app.backend.exception_to_python(dict(encoded))
        return rebuilt
    return _BY_ENDING.get(state, RunFailed)(error or state)


def for_message(
    task: Task | None, args: Sequence[Any], kwargs: Mapping[str, Any], failure: Mapping[str, Any]
) -> list[Any]:
    """Return arguments that pass the task's own check. The worker puts the real ones in."""
    if task is None or not _takes_three(task, _own(args, failure), kwargs):
        return list(args)
    return [args[0], None, None, *_own(args, failure)]


def for_body(
    task: Task, args: Sequence[Any], kwargs: Mapping[str, Any], failure: Mapping[str, Any]
) -> Sequence[Any]:
    if not _takes_three(task, _own(args, failure), kwargs):
        return args
    error = exception_of(task.app, failure["exception"], failure["ending"], failure["error"])
    if failure["header_id"]:
        error, cause = ChordError(f"Dependency {failure['header_id']} raised {error!r}"), error
        error.__cause__ = cause
    return [Request(failure["request"]), error, failure["traceback"], *_own(args, failure)]


def _takes_three(task: Task, own: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Celery gives a bound task only the id. Here one that cannot take that gets all three."""

    def fits(number: int) -> bool:
        try:
            inspect.signature(own_function(task)).bind(*[None] * number, *own, **kwargs)
        except TypeError:
            return False
        return True

    return fits(3) and not (is_bound(task) and fits(1))


def _own(args: Sequence[Any], failure: Mapping[str, Any]) -> Sequence[Any]:
    return args[len(args) - failure["own_arguments"] :]
