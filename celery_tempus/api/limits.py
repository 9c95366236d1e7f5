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
from celery_tempus.model.limit import Allowance, LimitStatus
from celery_tempus.model.text import is_name
from celery_tempus.queries import limit_totals


class Limits:
    """Reads limits, and changes them while runs go on."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def list(self) -> builtins.list[LimitStatus]:
        """Every limit, by name, with its values and how many runs it has running and waiting."""
        return self._context.store.read(limit_totals.listed)

    def get(self, name: str) -> LimitStatus | None:
        found = self._context.store.read(limit_totals.listed, None, name) if is_name(name) else []
        return found[0] if found else None

    def set(
        self, name: str, concurrency: int | None = None, rate: str | None = None, session: Any = None
    ) -> None:
        """Put other values in force until `reset`, whatever is deployed meanwhile."""
        given = validated(Allowance, {"concurrency": concurrency, "rate": rate})
        if not given.to_data():
            raise InvalidInput("Give a concurrency, a rate or both.")
        self._write(session, lambda tx: allowances.override(tx, name, given))

    def reset(self, name: str, session: Any = None) -> None:
        """Return to the declared values."""
        self._write(session, lambda tx: allowances.reset(tx, name))

    def _write(self, session: Any, change: Callable[[Tx], None]) -> None:
        sessions.write(self._context.store, session, change)
