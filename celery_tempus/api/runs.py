"""`tempus.runs`."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from celery_tempus.api import sessions
from celery_tempus.context import Context
from celery_tempus.db.store import Store
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.runs import cancelling, keys, outputs, runs
from celery_tempus.errors import InvalidInput, NotFound
from celery_tempus.model.fields import did_you_mean
from celery_tempus.model.run import STATES, Answer, Run
from celery_tempus.model.text import as_name, is_name
from celery_tempus.queries import run_search

_PAGE = 1_000
# Given the `seq` before which to look and a size: the rows, and the `seq` at which to go on, if any.
Page = Callable[[Tx, int | None, int], tuple[Sequence[Row], int | None]]


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 0:
        raise InvalidInput(f"limit is {limit}; it cannot be negative.")


def read_newest(
    store: Store, page: Page, job: str | None, limit: int | None, after: Run | str | None
) -> builtins.list[Run]:
    """Read up to `limit` runs with their attempts, by a query of `queries/` that gives a page of them."""
    check_limit(limit)
    if job is not None and not is_name(job):
        return []
    found: builtins.list[Run] = []
    before = None if after is None else _place_of(store, after)
    # Each page is a read of its own, so that a long search does not keep the connection from others.
    while size := _PAGE if limit is None else min(_PAGE, limit - len(found)):
        rows, before = store.read(page, before, size)
        found += store.read(runs.with_attempts, rows)
        if before is None:
            break
    return found


def _place_of(store: Store, cursor: object) -> int:
    if not isinstance(cursor, (Run, str)):
        raise InvalidInput(f"after takes the last run of the page before, not {type(cursor).__name__}.")
    run = cursor if isinstance(cursor, Run) else store.read(runs.find, cursor)
    if run is None:
        raise NotFound(f"after: there is no run {str(cursor)[:220]!r}. A Run still serves once it is pruned.")
    return run.seq


def _one_of(id: object, key: object) -> None:
    if (id is None) == (key is None):
        raise InvalidInput("Give a run's id or a key, and only one of them.")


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

    def get(self, id: str | None = None, *, key: str | None = None) -> Run | None:
        """Return the run with this id, or the latest one submitted with this key. None if there is none."""
        if key is None:
            return next(iter(self._context.store.read(runs.get_many, [str(id)] if id else [])), None)
        _one_of(id, key)
        name = as_name(str(key))
        found = self._context.store.read(
            lambda tx: runs.with_attempts(tx, [row] if (row := keys.latest(tx, name)) else [])
        )
        return replace(found[0], key=name) if found else None  # 0.1.0 did not write it in the run's row

    def list(
        self,
        job: str | None = None,
        state: str | Collection[str] | None = None,
        limit: int | None = 100,
        *,
        task: str | None = None,
        key: str | None = None,
        queue: str | None = None,
        workflow: str | None = None,
        after: Run | str | None = None,
    ) -> builtins.list[Run]:
        """List the runs that match every filter given, newest first.

        `state` is one state or several. `limit=None` lists all. To get the next page, pass the last run of
        this one as `after`.
        """
        given = {"task": task, "key": key, "queue": queue, "workflow": workflow}
        names: dict[str, Any] = {name: as_name(str(text)) for name, text in given.items() if text is not None}
        wanted = run_search.Filter(job=job, states=check_states(state), **names)
        store = self._context.store
        return read_newest(store, lambda tx, *span: run_search.page(tx, wanted, *span), job, limit, after)

    def logs(self, id: str, attempt: int | None = None) -> builtins.list[str]:
        """Return the last lines that an attempt logged, by default the latest one. Raises NotFound."""
        if (row := self._context.store.read(runs.find, str(id))) is None:
            raise NotFound(f"There is no run {str(id)[:220]!r}.")
        return [*self._context.store.read(outputs.log_of, row, attempt).lines]

    def cancel(
        self,
        id: str | None = None,
        reason: str = "Cancelled by hand.",
        *,
        key: str | None = None,
        session: Any = None,
    ) -> Answer:
        """Cancel a waiting run, or ask a running one to stop. Name it by its `id` or its `key`.

        A running run counts as unfinished until it has really stopped.
        """
        _one_of(id, key)
        if key is not None:
            return sessions.write(self._context.store, session, keys.cancel, as_name(str(key)), reason)
        return sessions.write(self._context.store, session, cancelling.cancel, str(id), reason)
