"""`tempus.runs`."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Collection, Sequence
from typing import Any

from celery_tempus.api import sessions
from celery_tempus.context import Context
from celery_tempus.db.store import Store
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.runs import cancelling, runs
from celery_tempus.errors import InvalidInput
from celery_tempus.model.fields import did_you_mean
from celery_tempus.model.run import STATES, Answer, Run
from celery_tempus.model.text import is_name
from celery_tempus.queries import run_search

_PAGE = 1_000


def read_newest(
    store: Store, page: Callable[[Tx, int | None, int], Sequence[Row]], job: str | None, limit: int | None
) -> builtins.list[Run]:
    """Read up to `limit` runs with their attempts, by a query of `queries/` that gives a page of them."""
    if limit is not None and limit < 0:
        raise InvalidInput(f"limit is {limit}; it cannot be negative.")

    def read(tx: Tx) -> builtins.list[Run]:
        rows: builtins.list[Row] = []
        while size := _PAGE if limit is None else min(_PAGE, limit - len(rows)):
            rows += (found := page(tx, rows[-1].seq if rows else None, size))
            if len(found) < size:
                break
        return runs.with_attempts(tx, rows)

    return store.read(read) if job is None or is_name(job) else []


def check_states(state: str | Collection[str] | None) -> builtins.list[str]:
    """Return one state or several as a list. Raises InvalidInput for an unknown one."""
    states = [state] if isinstance(state, str) else [*(state or ())]
    for name in states:
        if name not in STATES:
            hint = did_you_mean(name, STATES) or f"; the states are {', '.join(STATES)}."
            raise InvalidInput(f"There is no state {name!r}{hint}")
    return states


class Runs:
    """Reads and cancels runs."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def get(self, id: str) -> Run | None:
        return next(iter(self._context.store.read(runs.get_many, [str(id)])), None)

    def list(
        self, job: str | None = None, state: str | Collection[str] | None = None, limit: int | None = 100
    ) -> builtins.list[Run]:
        """List runs, newest first. `state` is one state or several."""
        wanted = run_search.Filter(job=job, states=check_states(state))
        return read_newest(
            self._context.store, lambda tx, *span: run_search.page(tx, wanted, *span)[0], job, limit
        )

    def cancel(self, id: str, reason: str = "Cancelled by hand.", *, session: Any = None) -> Answer:
        """Cancel a waiting run, or ask a running one to stop. That one holds its lock until it has."""
        return sessions.write(self._context.store, session, cancelling.cancel, str(id), reason)
