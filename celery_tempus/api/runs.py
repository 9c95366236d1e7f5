"""`tempus.runs`."""

from __future__ import annotations

import builtins
from collections.abc import Collection

from celery_tempus.context import Context
from celery_tempus.engine.runs import cancelling, runs
from celery_tempus.errors import InvalidInput
from celery_tempus.model.fields import did_you_mean
from celery_tempus.model.run import STATES, Answer, Run


def check_limit(limit: int | None) -> int | None:
    if limit is not None and limit < 0:
        raise InvalidInput(f"limit is {limit}; it cannot be negative.")
    return limit


def check_states(state: str | Collection[str] | None) -> builtins.list[str]:
    states = [state] if isinstance(state, str) else [*(state or ())]
    for name in states:
        if name not in STATES:
            hint = did_you_mean(name, STATES) or f"; the states are {', '.join(STATES)}."
            raise InvalidInput(f"There is no state {name!r}{hint}")
    return states


class Runs:
    def __init__(self, context: Context) -> None:
        self._context = context

    def get(self, id: str) -> Run | None:
        return next(iter(self._context.store.read(runs.get_many, [str(id)])), None)

    def list(
        self, job: str | None = None, state: str | Collection[str] | None = None, limit: int | None = 100
    ) -> builtins.list[Run]:
        """Newest first. `state` is one state or several."""
        states = check_states(state)
        return self._context.store.read(runs.newest, job=job, states=states, limit=check_limit(limit))

    def cancel(self, id: str, reason: str = "Cancelled by hand.") -> Answer:
        """A waiting run ends at once. A running one is asked to stop, and holds its lock until it has."""
        return self._context.store.write(cancelling.cancel, str(id), reason)
