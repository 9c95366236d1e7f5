"""Dead letters, as people and keys read and handle them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from celery_tempus.admin.base import BaseService, cursor, job_of
from celery_tempus.admin.views import Handled, LetterGroup, Page, RunView
from celery_tempus.api.dlq import DeadLetters
from celery_tempus.db import audit
from celery_tempus.db.transaction import chunks
from celery_tempus.engine.access import projects
from celery_tempus.engine.workflows import resuming
from celery_tempus.errors import Forbidden, InvalidInput
from celery_tempus.model import codec
from celery_tempus.model.access import project_of
from celery_tempus.model.http_call import HTTP_TASK
from celery_tempus.model.secrets import has_mask, unmasked
from celery_tempus.model.text import as_name
from celery_tempus.queries import dead_letter_search, run_search

_MAX_GROUPS = 100


class DeadLetterService(BaseService):
    """Lists, replays and discards dead letters."""

    def page(
        self, job: str | None = None, like: str | None = None, after: str | None = None, limit: int = 50
    ) -> Page[RunView]:
        """List dead letters, newest first."""
        rows = self._store.read(dead_letter_search.page, self._filter(job, like), cursor(after), limit + 1)
        return Page[RunView](
            items=self._run_views(rows[:limit]), next=str(rows[limit - 1].seq) if len(rows) > limit else None
        )

    def count(self, job: str | None = None, like: str | None = None) -> int:
        return self._store.read(dead_letter_search.count, self._filter(job, like))

    def groups(self, job: str | None = None) -> list[LetterGroup]:
        """Count dead letters by job and error."""
        return [
            LetterGroup(
                **{
                    **row._mapping,
                    "name": self._access.shown(row.name),
                    "error": self._error(row.job, row.error),
                },
                may_change=self._access.may_change(row.job),
            )
            for row in self._store.read(dead_letter_search.groups, self._filter(job, None), _MAX_GROUPS)
        ]

    def choose(
        self,
        ids: Sequence[str] | None = None,
        job: str | None = None,
        like: str | None = None,
        all: bool = False,
    ) -> list[str]:
        """Return the ids of the dead letters that a request means, and that the caller may change."""
        if sum(map(bool, (ids is not None, job, like, all))) != 1:
            raise InvalidInput(
                "Choose the dead letters in exactly one way: by ids, by job, by `like` or all."
            )
        if not self._access.may_change_some:
            raise Forbidden(self._access.why_read_only or "You may not change dead letters.")
        if ids is None:
            wanted, within = self._filter(job, like), self._access.within
            if job or like:
                self._access.check_change(wanted.job)
            writable = within and [project for project in within if self._access.may_change(f"{project}/")]
            return self._store.read(dead_letter_search.ids, replace(wanted, within=writable))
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
        """Run dead letters again. Choose them in one of the four ways."""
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
        """Give dead letters up. Choose them in one of the four ways."""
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

    def _filter(self, job: str | None, like: str | None) -> dead_letter_search.Filter:
        if like:
            row = self._run_row(like)
            return dead_letter_search.Filter(self._access.within, row.job or row.task, row.error or "")
        return dead_letter_search.Filter(
            self._access.within, as_name(self._access.stored(job)) if job else None
        )
