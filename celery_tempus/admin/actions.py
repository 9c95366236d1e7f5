"""The record of actions: who did what by hand."""

from __future__ import annotations

from datetime import datetime

from celery_tempus.admin.base import BaseService, cursor
from celery_tempus.admin.views import ActionView, Page
from celery_tempus.db import audit
from celery_tempus.db.project_filter import confined, starts_with
from celery_tempus.db.text_search import has_text
from celery_tempus.model.text import as_name, searchable


class ActionService(BaseService):
    """Lists the changes that people and API keys have made."""

    def page(
        self,
        actor: str | None = None,
        action: str | None = None,
        job: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        after: str | None = None,
        limit: int = 50,
    ) -> Page[ActionView]:
        """List who did what by hand, newest first."""
        c = self._store.tables.actions.c
        wanted = confined(c.job, self._access.within)
        if actor:
            wanted &= has_text(c.actor, searchable(actor.strip()))
        if action:
            wanted &= c.action == searchable(action)
        if job:
            name = as_name(self._access.stored(job))
            wanted &= starts_with(c.job, name) if name.endswith("/") else c.job == name
        if since:
            wanted &= c.at >= self._utc(since)
        if until:
            wanted &= c.at < self._utc(until)
        if after:
            wanted &= c.seq < cursor(after)
        found = self._store.read(audit.newest, wanted, limit + 1)
        return Page[ActionView](
            items=[*map(self._action_view, found[:limit])],
            next=str(found[limit - 1].seq) if len(found) > limit else None,
        )
