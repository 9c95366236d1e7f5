"""Dead letters, as people and keys read and handle them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from celery_tempus.admin.base import BaseService, as_counted, cursor, job_of
from celery_tempus.admin.views import Counted, Handled, LetterGroup, Page, RunView
from celery_tempus.api.dlq import DeadLetters
from celery_tempus.db import audit
from celery_tempus.db.transaction import chunks
from celery_tempus.engine.access import projects
from celery_tempus.engine.workflows import resuming
from celery_tempus.errors import InvalidInput
from celery_tempus.model import codec
from celery_tempus.model.access import project_of
from celery_tempus.model.counted import decode_counted
from celery_tempus.model.http_call import HTTP_TASK
from celery_tempus.model.secrets import has_mask, unmasked
from celery_tempus.model.text import as_name, searchable
from celery_tempus.queries import dead_letter_search, run_search

MAX_GROUPS = 100


class DeadLetterService(BaseService):
    """Lists, replays and discards dead letters."""

    def page(self, after: str | None = None, limit: int = 50, **filters: Any) -> Page[RunView]:
        """List dead letters, newest first."""
        rows = self._store.read(dead_letter_search.page, self._filter(**filters), cursor(after), limit + 1)
        return Page[RunView](
            items=self._run_views(rows[:limit]), next=str(rows[limit - 1].seq) if len(rows) > limit else None
        )

    def total(self, **filters: Any) -> int:
        """Return how many dead letters `page` would list in all."""
        return self._store.read(dead_letter_search.count, self._filter(**filters))

    def groups(self, **filters: Any) -> list[LetterGroup]:
        """Count dead letters by job, type of error and place in the code. The oldest group is first."""
        return [
            LetterGroup(
                **{
                    **row._mapping,
                    "name": self._access.shown(row.name),
                    "error": self._error(row.job, row.error) or "",
                },
                may_change=self._access.may_change(row.job),
            )
            for row in self._store.read(dead_letter_search.groups, self._filter(**filters), MAX_GROUPS)
        ]

    def count(self, **filters: Any) -> Counted:
        """Count the dead letters that a replay or a discard with these filters would apply to."""
        return as_counted(self._matching(None, filters))

    def choose(
        self, ids: Sequence[str] | None = None, all: bool = False, counted: str | None = None, **filters: Any
    ) -> list[str]:
        """Return the ids of the dead letters that a request means, and that the caller may change."""
        ways = sum((ids is not None, any(filters.values()), all))
        if ways > 1 or (ids is not None and counted is not None) or (not ways and counted is None):
            raise InvalidInput(
                "Choose the dead letters in exactly one way: by ids, by job, `like` and `search`, or all. "
                "`counted` goes alone, or with either of the last two."
            )
        if ids is None:
            return [*self._matching(counted, filters).values()]
        self._changeable("dead letters")
        chosen = []
        for chunk in chunks(ids):
            found = self._store.read(run_search.with_ids, self._access.within, [*map(as_name, chunk)])
            exact = {row.id: row for row in found}
            chosen += [(row.id, job_of(row)) for row in (exact.get(id) or self._run_row(id) for id in chunk)]
        for _, owner in chosen:
            self._access.check_change(owner)
        return [id for id, _ in chosen]

    def replay(
        self,
        ids: Sequence[str] | None = None,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **choice: Any,
    ) -> Handled:
        """Run dead letters again. Choose them by ids, by filters, by `counted`, or all."""
        chosen = self.choose(ids, **choice)
        corrections: dict[str, Any] = {
            name: value for name, value in (("args", args), ("kwargs", kwargs)) if value is not None
        }
        if not self._access.everywhere:
            rows = self._store.read(run_search.with_ids, None, chosen)
            for row in {(row.job, row.task, row.has_steps and row.id): row for row in rows}.values():
                self._check_task(job_of(row), row)
        if corrections:
            corrections = self._checked_corrections(chosen, corrections)
        with audit.acting_as(self._access.actor):
            replays = DeadLetters(self._context).replay(chosen, **corrections)
        done = {replay.parent_id: replay.id for replay in replays}
        return Handled(done=done, refused=replays.refused, warnings=replays.warnings)

    def discard(self, ids: Sequence[str] | None = None, **choice: Any) -> Handled:
        """Give dead letters up. Choose them as for a replay."""
        chosen = self.choose(ids, **choice)
        with audit.acting_as(self._access.actor):
            discarded = DeadLetters(self._context).discard(chosen)
        return Handled(done={run_id: run_id for run_id in discarded}, refused=discarded.refused)

    def _checked_corrections(self, chosen: Sequence[str], corrections: dict[str, Any]) -> dict[str, Any]:
        """Put stored secrets back in place of masks, and check an HTTP call against its project's rules."""
        dead_letters = self._store.read(resuming.runs_to_correct, chosen)
        # The failed step may be part of a replacement, whose tasks the project never chose.
        for job, task in {(run.job, run.task) for run in dead_letters}:
            self._check_tasks(job, {task})
        if len(dead_letters) == 1:
            stored = codec.as_json({"args": dead_letters[0].args, "kwargs": dead_letters[0].kwargs})
            corrections = unmasked(corrections, stored)
        if has_mask(corrections):
            raise InvalidInput("A masked value stands for no stored one here. Write it out.")
        for run in dead_letters:
            name = project_of(run.job)
            project = self._store.read(projects.find, name) if name else None
            if project and run.task == HTTP_TASK and "kwargs" in corrections:
                if {project_of(other.job) for other in dead_letters} != {name}:
                    raise InvalidInput("Correct the HTTP calls of one project at a time.")
                try:
                    return {**corrections, "kwargs": project.admit_call(dict(corrections["kwargs"]))}
                except ValueError as error:
                    raise InvalidInput(f"Nothing was replayed: {error}") from None
        return corrections

    def _matching(self, counted: str | None, filters: Mapping[str, Any]) -> dict[int, str]:
        within, wanted = self._changeable("dead letters"), self._filter(**filters)
        if name := wanted.job or (wanted.group and wanted.group.name):
            self._access.check_change(name)
        numbers = None if counted is None else decode_counted(counted)
        return self._store.read(dead_letter_search.choose, replace(wanted, within=within), numbers)

    def _filter(
        self, job: str | None = None, like: str | None = None, search: str | None = None
    ) -> dead_letter_search.Filter:
        access = self._access
        return dead_letter_search.Filter(
            access.within,
            as_name(access.stored(job)) if job else None,
            self._store.read(dead_letter_search.group_of, self._run_row(like).id) if like else None,
            search and searchable(search.strip() or search),
            access.within and [name for name in access.within if not self._hides_errors_of(f"{name}/")],
        )
