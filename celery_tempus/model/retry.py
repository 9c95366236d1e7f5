"""When a failed attempt is followed by another."""

from __future__ import annotations

from collections.abc import Collection
from datetime import timedelta
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from celery_tempus.model import codec
from celery_tempus.model.fields import Count, Duration, Model, Name, listed, one_or_list
from celery_tempus.model.text import fraction


def _class_name(value: Any) -> Any:
    if isinstance(value, type) and issubclass(value, BaseException):
        return f"{value.__module__}.{value.__qualname__}"
    return value


def error_names(error: BaseException) -> frozenset[str]:
    """Every name under which `on` and `never_on` match this error."""
    bases = [base for base in type(error).__mro__ if issubclass(base, BaseException)]
    # A package's errors are known by the name under which it exports them, as `requests.Timeout`.
    exported = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in bases)
    return frozenset((*(base.__name__ for base in bases), *map(_class_name, bases), *exported))


ErrorNames = Annotated[tuple[Annotated[Name, BeforeValidator(_class_name)], ...], one_or_list(listed, Name)]
Delays = Annotated[tuple[Duration, ...], Field(min_length=1, max_length=1000), one_or_list(listed, Duration)]


class Retry(Model):
    """A retry policy: how many attempts a run gets, and how long it waits between them.

    `attempts` counts the first one, so `Retry(attempts=3)` retries twice.
    """

    attempts: Count = 5
    delay: Duration = timedelta(seconds=1)
    factor: float = Field(default=2, ge=1, le=1000)
    max_delay: Duration = timedelta(hours=1)
    jitter: bool = True
    delays: Delays | None = None
    on: ErrorNames = ()
    never_on: ErrorNames = ()
    timeouts: bool = False

    def __init__(self, /, attempts: int | None = None, **fields: Any) -> None:
        if fields.get("delays") is not None:
            fields["delays"] = listed(fields["delays"])
            attempts = len(fields["delays"]) + 1 if attempts is None else attempts
        super().__init__(**fields, **({} if attempts is None else {"attempts": attempts}))

    def to_data(self) -> dict[str, Any]:
        return {**super().to_data(), "attempts": self.attempts}

    def covers(self, state: str, names: Collection[str]) -> bool:
        """Whether the policy retries an attempt that ended in this state, with an error of these names."""
        if state == "timeout":
            return self.timeouts
        if state == "lost":
            return True
        if any(name in names for name in self.never_on):
            return False
        return not self.on or any(name in names for name in self.on)

    def delay_after(self, attempt: int, seed: str = "") -> timedelta | None:
        """The wait before the next attempt, or None when this was the last."""
        if attempt >= self.attempts:
            return None
        if self.delays:
            return self.delays[min(attempt, len(self.delays)) - 1]
        cap = max(self.max_delay, self.delay)  # the cap limits growth, never the first delay
        try:
            delay = min(self.delay * self.factor ** (attempt - 1), cap)
        except OverflowError:
            delay = cap if self.delay else self.delay
        return delay * (1 - fraction(f"{seed}:{attempt}") / 4) if self.jitter else delay


def policy_json(task: object) -> str | None:
    """A task's own retry policy as a row holds it, for a process that lacks the task's code."""
    policy = getattr(task, "retry_policy", None)
    return _encoded(tuple(vars(policy).items())) if isinstance(policy, Retry) else None


@lru_cache(maxsize=256)  # by its values, since a policy can be changed
def _encoded(fields: tuple[tuple[str, Any], ...]) -> str:
    return codec.encode(Retry.model_construct(**dict(fields)).to_data())
