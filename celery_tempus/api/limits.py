"""`tempus.limits`."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

from celery_tempus.api import sessions
from celery_tempus.context import Context
from celery_tempus.db.transaction import Tx
from celery_tempus.engine.limits import allowances
from celery_tempus.errors import InvalidInput
from celery_tempus.model.fields import validated
from celery_tempus.model.limit import Allowance, Limit, LimitStatus
from celery_tempus.model.limit_keys import RunLimit, limits_on
from celery_tempus.queries import limit_totals


class Limits:
    """Reads limits, and changes them while runs go on."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def list(self) -> builtins.list[LimitStatus]:
        """List every limit by name, with its values and how many runs are running and waiting."""
        stored = self._context.store.read(limit_totals.listed)
        # No beat or worker may have told the store of this app's limits yet.
        unstored = [
            LimitStatus(own.name, own.per, own.concurrency, own.rate, 0, 0, own.concurrency, own.rate, False)
            for own in self._in_code()
        ]
        by_name = {status.name: status for status in (*unstored, *stored)}
        return [by_name[name] for name in sorted(by_name)]

    def get(self, name: str) -> LimitStatus | None:
        """Return the limit of that name, or None."""
        return next((status for status in self.list() if status.name == name), None)

    def set(
        self,
        name: str,
        concurrency: int | None = None,
        rate: str | None = None,
        session: Any = None,
        *,
        version: str | None = None,
    ) -> None:
        """Override a limit's concurrency, rate or both until `reset`, whatever is deployed meanwhile.

        With the `version` of a `LimitStatus`, it raises `Conflict` if the limit has changed since.
        """
        given = validated(Allowance, {"concurrency": concurrency, "rate": rate})
        if not given.to_data():
            raise InvalidInput("Give a concurrency, a rate or both.")
        self._write(name, session, version, lambda tx: allowances.override(tx, name, given))

    def reset(self, name: str, session: Any = None, *, version: str | None = None) -> None:
        """Remove the override, so that the limit's declared values hold again. `version` is as in `set`."""
        self._write(name, session, version, lambda tx: allowances.reset(tx, name))

    def _in_code(self) -> builtins.list[Limit]:
        return [limit for task in [*self._context.app.tasks.values()] for limit in limits_on(task)]

    def _write(self, name: str, session: Any, version: str | None, change: Callable[[Tx], None]) -> None:
        own = [
            RunLimit(name, name, each.concurrency, each.rate) for each in self._in_code() if each.name == name
        ]

        def write(tx: Tx) -> None:
            allowances.lock(tx, own)  # makes its row, if only this app's code has it
            if version is not None:
                allowances.check_unchanged(tx, name, version)
            change(tx)

        sessions.write(self._context.store, session, write)
