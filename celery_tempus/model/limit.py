"""A limit on how many runs go on at once, or start in a while, across the cluster."""

from __future__ import annotations

import json
import re
from datetime import timedelta
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field, model_validator

from celery_tempus.model.fields import Model, Name, listed, one_or_list
from celery_tempus.model.text import digest
from celery_tempus.schedules import format_duration, parse_duration

QUOTA = "project:"  # begins the name of a project's quota
SINGLETON = "singleton:"  # begins the name under which runs wait for a SingletonTask's running body

_MOST_STARTS = 100_000  # each start in the window is a row, which claims count
_LONGEST_WINDOW = timedelta(days=366)
_RATE = re.compile(r" *([0-9]{1,12}) */ *([0-9. a-z]*[a-z]) *")


class Rate(NamedTuple):
    """At most this many starts in any window of this length."""

    starts: int
    window: timedelta


@lru_cache(maxsize=256)
def parse_rate(text: str) -> Rate:
    match = _RATE.fullmatch(text)
    try:
        window = parse_duration(f"1{match[2]}" if match[2].isalpha() else match[2]) if match else None
    except ValueError:
        window = None
    if not (match and window):
        raise ValueError(f"{text!r:.80} is not a rate; write it as 10/s, 10/m, 10/h or 10/90s")
    if not 1 <= int(match[1]) <= _MOST_STARTS:
        hint = "use a shorter window" if int(match[1]) else "concurrency=0 holds everything back"
        raise ValueError(f"a rate allows 1 to {_MOST_STARTS:,} starts; {hint}")
    if window > _LONGEST_WINDOW:
        raise ValueError(f"a rate's window can be {_LONGEST_WINDOW.days} days at most")
    return Rate(int(match[1]), window)


def _in_one_spelling(text: str) -> str:
    rate = parse_rate(text)
    return f"{rate.starts}/{re.sub('^1(?=[a-z]$)', '', format_duration(rate.window))}"


Concurrency = Annotated[int, Field(ge=0, le=2**31 - 1, strict=True)]
RateText = Annotated[str, Field(max_length=100), AfterValidator(_in_one_spelling)]


class Allowance(Model):
    """What a limit allows."""

    concurrency: Concurrency | None = None
    rate: RateText | None = None

    @property
    def terms(self) -> str:
        """The text that is the same for declarations that agree. Their arguments' names may differ."""
        return json.dumps([self.concurrency, self.rate, len(getattr(self, "per", ()))])

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.to_data().items() if name != "name")


class Limit(Allowance):
    """Caps how many runs execute at once (`concurrency`) or start in a time (`rate`), across workers.

    All runs that give the same `name` share it. `per` names arguments of the task, and each of their values
    then gets the whole allowance.
    """

    name: Name
    per: Annotated[tuple[Name, ...], Field(max_length=20), one_or_list(listed, Name)] = ()

    def __init__(
        self,
        /,
        name: str | None = None,
        per: Any = None,
        concurrency: int | None = None,
        rate: str | None = None,
        **fields: Any,
    ) -> None:
        named = {"name": name, "per": per, "concurrency": concurrency, "rate": rate}
        super().__init__(**{key: value for key, value in named.items() if value is not None}, **fields)

    @model_validator(mode="after")
    def _check(self) -> Limit:
        if self.name.startswith((QUOTA, SINGLETON)):
            raise ValueError(f"a limit's name may not begin with {QUOTA!r} or {SINGLETON!r}")
        if self.concurrency is None and self.rate is None:
            raise ValueError(f"the limit {self.name!r} needs a concurrency, a rate or both")
        return self

    def to_data(self) -> dict[str, Any]:
        return {"name": self.name, **super().to_data()}


def _each_once(limits: tuple[Limit, ...]) -> tuple[Limit, ...]:
    names = [limit.name for limit in limits]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"the limit {twice[0]!r} is named twice")
    return limits


Limits = Annotated[
    tuple[Limit, ...], Field(max_length=20), one_or_list(listed, Limit), AfterValidator(_each_once)
]


class LimitStatus(NamedTuple):
    """A limit as it now stands. `concurrency` and `rate` are the values in force."""

    name: str
    per: tuple[str, ...]
    concurrency: int | None
    rate: str | None
    running: int
    waiting: int
    declared_concurrency: int | None
    declared_rate: str | None
    is_overridden: bool  # by an operator, until it is reset

    @property
    def version(self) -> str:
        """Text that changes whenever its values do."""
        declared = Allowance(concurrency=self.declared_concurrency, rate=self.declared_rate)
        return version_of(declared, Allowance(concurrency=self.concurrency, rate=self.rate))


def version_of(declared: Allowance, in_force: Allowance) -> str:
    return digest(declared.terms + in_force.terms)
