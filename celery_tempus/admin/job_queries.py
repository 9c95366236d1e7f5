"""Jobs as they are shown and exported."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any

from celery_tempus.admin import explanations, preview
from celery_tempus.admin.base import BaseService
from celery_tempus.admin.known_tasks import own_tasks, unknown_tasks
from celery_tempus.admin.overview import OverviewService
from celery_tempus.admin.views import (
    DeletedJob,
    Instant,
    JobDetail,
    JobView,
    LinkView,
    Page,
    RunBrief,
    RunView,
)
from celery_tempus.db.transaction import Row
from celery_tempus.engine.jobs import deadlines, jobs, upcoming
from celery_tempus.errors import NotFound
from celery_tempus.model import codec
from celery_tempus.model.access import Access
from celery_tempus.model.canvas import tasks_of
from celery_tempus.model.http_call import HTTP_TASK
from celery_tempus.model.job import StoredJob, UnreadableJob
from celery_tempus.model.job_edits import DATA_FIELDS
from celery_tempus.model.passwords import hide_passwords
from celery_tempus.model.secrets import masked
from celery_tempus.model.text import is_name, searchable, stamp, storable
from celery_tempus.queries import dead_letter_search, job_search, run_search

_HISTORY = 40
_UPCOMING = 5
_MAX_LINKS = 12
_MAX_WARNINGS = 5
_PAGE = 1000


def visible_links(links: Sequence[dict[str, Any]], access: Access) -> list[dict[str, Any]]:
    """Keep the links that lead to jobs which the caller may see, under the names that the caller uses."""
    return [{**link, "job": access.shown(link["job"])} for link in links if access.grant_for(link["job"])]


class JobQueries(BaseService):
    """The half of `JobService` that only reads."""

    def page(
        self,
        search: str | None = None,
        state: job_search.JobStatus | None = None,
        after: str | None = None,
        limit: int = 50,
        tag: str | None = None,
        prefix: str | None = None,
    ) -> Page[JobView]:
        """List jobs by name."""
        after = after and storable(self._access.stored(after))
        rows = self._store.read(
            job_search.page,
            self._access.within,
            search and searchable(search.strip()),
            state,
            after,
            limit + 1,
            tag=searchable(tag.strip()) if tag else None,
            prefix=prefix and searchable(self._access.stored(prefix)),
        )
        recent = self._store.read(job_search.recent_runs, [row.name for row in rows[:limit]])
        items = [
            JobView(**self._view_fields(jobs.as_stored_job(row), recent[row.name])) for row in rows[:limit]
        ]
        # To a project's key, a stored job named `PROJECT/` has an empty name, which as `after` means none.
        return Page[JobView](items=items, next=(items[-1].name or " ") if len(rows) > limit else None)

    def show(self, name: str) -> JobDetail:
        """A job with its definition, its history and why it does or does not run."""
        row = self._job_row(name)
        job = jobs.as_stored_job(row)
        rows, _ = self._store.read(run_search.page, run_search.Filter(job=row.name), None, _HISTORY)
        history = self._run_views(rows)
        return JobDetail(
            **self._view_fields(job, rows[: job_search.RECENT]),
            definition={} if isinstance(job, UnreadableJob) else self._definition(job, row.paused),
            version=job.version if self._access.may_change(job.name) else None,
            warnings=[*self._warnings(job, rows)],
            declared_fields=list(job.declared_fields),
            data_hidden=not self._access.sees_data_of(job.name),
            why=self._explanation(job, rows, history),
            upcoming=self._upcoming(row) if job.next_run_at else [],
            links=self._links(job),
            history=history,
            actions=self._action_views(self._store.tables.actions.c.job == row.name),
        )

    def deleted(self, name: str) -> DeletedJob:
        """Return what is left of a job that no longer exists. Raises NotFound if nothing is."""
        stored = self._access.stored(name)
        if self._access.grant_for(stored) and is_name(stored) and not stored.endswith("/"):
            rows, _ = self._store.read(run_search.page, run_search.Filter(job=stored), None, _HISTORY)
            actions = self._action_views(self._store.tables.actions.c.job == stored)
            if rows or actions:
                return DeletedJob(
                    name=name, timezone=self._context.zone, history=self._run_views(rows), actions=actions
                )
        raise self._no_job(name)

    def _no_job(self, name: str) -> NotFound:
        """Say who deleted the job, if that is known."""
        stored, c = self._access.stored(name), self._store.tables.actions.c
        is_visible = self._access.grant_for(stored) and is_name(stored)
        for action in self._action_views((c.job == stored) & (c.action == "deleted")) if is_visible else ():
            who = f"{action.actor} deleted it at {stamp(action.at)}"
            return NotFound(
                f"There is no job named {stored!r}: {who}. The list of runs still has its history."
            )
        return super()._no_job(name)

    def _warnings(self, job: StoredJob, history: Sequence[Row]) -> Iterator[str]:
        """Name the tasks and linked jobs that are not known. Another app or a later save may bring them."""
        _ = self._wording.translations.gettext
        ran = {run.task for run in history if run.state == "succeeded"}
        # A project's tasks are those that an operator has listed.
        known = own_tasks(self._context.app) if self._access.everywhere else []
        for task in unknown_tasks(tasks_of(job) - ran, known)[:_MAX_WARNINGS]:
            yield self._with_hint(_("The task {name!r} is not known here."), task, known)
        targets = {link.job for link in job.then if self._access.grant_for(link.job)}
        if missing := sorted(targets - self._store.read(jobs.by_name, targets).keys()):
            names = [*map(self._access.shown, self._store.read(job_search.names, self._access.within, _PAGE))]
            for name in map(self._access.shown, missing[:_MAX_WARNINGS]):
                yield self._with_hint(_("It links to {name!r}, but there is no such job."), name, names)

    def _with_hint(self, warning: str, name: str, known: Sequence[str]) -> str:
        _ = self._wording.translations.gettext
        hints = (
            _("Did you mean {name!r}?").format(name=close) for close in get_close_matches(name, known, 1)
        )
        return " ".join([warning.format(name=name), *hints])

    def _explanation(self, job: StoredJob, rows: Sequence[Row], history: list[RunView]) -> list[str]:
        """Say in sentences why the job does or does not run."""
        older = (
            self._store.read(run_search.last_significant_runs, job.name, rows)
            if len(rows) == _HISTORY
            else []
        )
        dead_letters = self._store.read(
            dead_letter_search.count, dead_letter_search.Filter(self._access.within, job.name)
        )
        overview = OverviewService(self._context, self._access, self._wording)
        cluster = overview.cluster()
        known = overview.queues(cluster)
        runs = history + self._run_views(older) if older else history
        missed = self._store.read(deadlines.missed_by, job.name)
        return explanations.explain_job(job, runs, missed, dead_letters, cluster, known, self._wording)

    def export(self, reveal: bool = False) -> Iterator[dict[str, Any] | str]:
        """Yield each job as a file would declare it, and a warning, as a string, about any that needs one."""
        after = None
        while rows := self._store.read(job_search.page, self._access.within, None, None, after, _PAGE):
            for row, job in zip(rows, map(jobs.as_stored_job, rows), strict=True):
                if row.in_code or isinstance(job, UnreadableJob):
                    yield f"Job {job.name!r} is left out. {job.problem or 'Part of it lives in code.'}"
                else:
                    yield self._definition(job, job.paused and not job.paused_until, reveal)
                    if job.paused and not job.paused_until and not row.paused:
                        yield f"Job {job.name!r} is paused now, so each sync of this file will pause it."
            after = rows[-1].name

    def _definition(self, job: StoredJob, paused: bool, reveal: bool = False) -> dict[str, Any]:
        """Return the job as a file would declare it, without what the caller may not see."""
        data = {**codec.as_json(job.to_data()), "name": self._access.shown(job.name), "paused": paused}
        data["then"] = visible_links(data.get("then", ()), self._access)
        hidden = () if self._access.sees_data_of(job.name) else DATA_FIELDS
        data = {
            field: value
            for field, value in data.items()
            if field not in hidden and (value or field not in ("paused", "then"))
        }
        if self._access.key_of:
            data.pop("project", None)
        if "workflow" in data:
            del data["task"]
        if job.task == HTTP_TASK and "kwargs" in data:
            call = {field: value for field, value in data.pop("kwargs").items() if field != "project"}
            data = {**{field: value for field, value in data.items() if field != "task"}, "http": call}
        return data if reveal else masked(data)

    def _view_fields(self, job: StoredJob, recent: Sequence[Row]) -> dict[str, Any]:
        copied = ("task", "queue", "paused", "pause_reason", "problem", "next_run_at", "failures_in_row")
        schedules = [schedule.to_data() for schedule in job.schedule]
        return {
            **{
                field: getattr(job, field)
                for field in (*copied, "paused_until", "last_success_at", "source", "origin")
            },
            "name": self._access.shown(job.name),
            "description": job.description and hide_passwords(job.description),
            "tags": job.tags,
            "ended": bool(job.schedule) and not (job.next_run_at or job.paused or job.problem),
            "schedule": schedules[0] if len(schedules) == 1 else schedules or None,
            "schedule_in_words": ""
            if isinstance(job, UnreadableJob)
            else self._wording.schedules(job.schedule, job.calendar),
            "timezone": "UTC" if job.problem else job.zone,
            "args": self._data(job.name, job.args),
            "kwargs": self._data(job.name, job.kwargs),
            "recent": [RunBrief.model_validate(row) for row in recent],
        }

    def _upcoming(self, row: Row) -> list[Instant]:
        now = self._store.clock.now()
        return preview.with_notes(upcoming.of_row(row, now, _UPCOMING), now, self._wording)

    def _links(self, job: StoredJob) -> list[LinkView]:
        """List the links that lead to the job, and the chain that follows it."""
        before = self._store.read(job_search.linking_to, self._access.within, job.name, _MAX_LINKS)
        pairs = [
            (row.name, link)
            for row in before
            for link in jobs.as_stored_job(row).then
            if link.job == job.name
        ]
        seen, waiting = {job.name}, [job]
        while waiting and len(seen) <= _MAX_LINKS:
            source = waiting.pop(0)
            visible = [link for link in source.then if self._access.grant_for(link.job)][:_MAX_LINKS]
            pairs += [(source.name, link) for link in visible]
            targets = {link.job for link in visible} - seen
            waiting += map(jobs.as_stored_job, self._store.read(jobs.by_name, targets).values())
            seen |= targets
        shown = self._access.shown
        return [
            LinkView(source=shown(name), target=shown(link.job), on=link.on, delay=link.delay.total_seconds())
            for name, link in pairs
        ]
