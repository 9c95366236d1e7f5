"""Limits on concurrency and rate, for operators."""

from __future__ import annotations

from contextlib import AbstractContextManager

from celery_tempus.admin.base import BaseService
from celery_tempus.admin.views import Done, LimitView
from celery_tempus.api.limits import Limits
from celery_tempus.db import audit
from celery_tempus.errors import Forbidden
from celery_tempus.queries import limit_totals


class LimitService(BaseService):
    """Lists limits, and overrides them. A project sees its quota and its own limits, and changes neither."""

    def listed(self) -> list[LimitView]:
        """List limits, with their running and waiting runs."""
        found = self._store.read(limit_totals.listed, self._access.within)
        return [LimitView(**status._asdict(), version=status.version) for status in found]

    def set(
        self, name: str, concurrency: int | None = None, rate: str | None = None, version: str | None = None
    ) -> Done:
        """Put other values in force until the limit is reset."""
        with self._as_operator():
            Limits(self._context).set(name, concurrency, rate, version=version)
        return Done(message=f"The limit {name!r} is set. It stays so until it is reset.")

    def reset(self, name: str, version: str | None = None) -> Done:
        """Return a limit to its declared values."""
        with self._as_operator():
            Limits(self._context).reset(name, version=version)
        return Done(message=f"The limit {name!r} has its declared values.")

    def _as_operator(self) -> AbstractContextManager[None]:
        if not self._access.may_manage(None):
            raise Forbidden(self._access.why_read_only or "Only a global administrator may do that.")
        return audit.acting_as(self._access.actor)
