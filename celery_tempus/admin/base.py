"""What the services of `Admin` share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import fields
from datetime import datetime
from difflib import get_close_matches
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement

from celery_tempus.admin.views import ActionView, Counted, RunView
from celery_tempus.admin.wording import Wording
from celery_tempus.context import Context
from celery_tempus.db import audit
from celery_tempus.db.project_filter import Within
from celery_tempus.db.transaction import Row
from celery_tempus.engine.access import projects
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.limits import places
from celery_tempus.engine.runs import runs
from celery_tempus.errors import Forbidden, InvalidInput, NotFound
from celery_tempus.model import codec
from celery_tempus.model.access import Access, project_of
from celery_tempus.model.call import call_of
from celery_tempus.model.canvas import tasks_of
from celery_tempus.model.counted import MOST_COUNTED, encode_counted
from celery_tempus.model.job_edits import DATA_FIELDS, without_values
from celery_tempus.model.run import Run
from celery_tempus.model.secrets import masked
from celery_tempus.model.text import is_name
from celery_tempus.queries import job_search, run_search
from celery_tempus.schedules import get_zone, to_utc

_MAX_NAMES_COMPARED = 2_000
_MAX_ACTIONS = 20
_ABOUT_HTTP_STATUS = re.compile(r"HttpError: \d{3}[A-Za-z' -]*")
_RUN_FIELDS = [field.name for field in fields(Run) if field.name in RunView.model_fields]


class BaseService:
    """Looks jobs and runs up within the caller's projects, and masks what the caller may not see."""

    def __init__(self, context: Context, access: Access, wording: Wording) -> None:
        self._context = context
        self._store = context.store
        self._access = access
        self._wording = wording

    def _changing(self, job: str | None) -> AbstractContextManager[None]:
        """Check that the caller may change the job, and audit the block's writes under the caller's name."""
        self._access.check_change(job)
        return audit.acting_as(self._access.actor)

    def _changeable(self, things: str) -> Within:
        """Return the projects that a bulk action is confined to. Raises Forbidden if there is none."""
        access = self._access
        if not access.may_change_some:
            raise Forbidden(access.why_read_only or f"You may not change {things}.")
        return access.within and [project for project in access.within if access.may_change(f"{project}/")]

    def _utc(self, moment: datetime) -> datetime:
        """Convert a time of a filter. Without a zone, it is in the app's."""
        try:
            return to_utc(moment, get_zone(self._context.zone))
        except ValueError as error:
            raise InvalidInput(str(error)) from None

    def _check_task(self, job: str | None, row: Row) -> None:
        """Refuse a job or a run with a task that its project does not allow. It may predate that rule."""
        if not self._access.everywhere:
            self._check_tasks(job, tasks_of(call_of(row)))

    def _check_tasks(self, job: str | None, tasks: set[str]) -> None:
        project = None if self._access.everywhere else self._store.read(projects.find, project_of(job) or "")
        for task in sorted(tasks - {*project.tasks}) if project else ():
            raise Forbidden(f"The project may not run the task {task}.")

    def _visible_row(self, name: str) -> Row | None:
        stored = self._access.stored(name)
        return self._store.read(jobs.find, stored) if self._access.grant_for(stored) else None

    def _job_row(self, name: str) -> Row:
        """Find a job. One that the caller may not see raises NotFound, as if it did not exist."""
        row = self._visible_row(name)
        if row is None:
            raise self._no_job(name)
        return row

    def _no_job(self, name: str) -> NotFound:
        known = map(
            self._access.shown, self._store.read(job_search.names, self._access.within, _MAX_NAMES_COMPARED)
        )
        # A message holds stored names, which `Access.reworded` shortens once.
        asked = name[:220]
        close = get_close_matches(self._access.shown(asked), [*known], n=1)
        hint = f"; did you mean {self._access.stored(close[0])!r}?" if close else "."
        return NotFound(f"There is no job named {self._access.stored(asked)!r}{hint}")

    def _run_row(self, id_or_prefix: str) -> Row:
        """Find a run that the caller may see, by its id or the start of it."""
        found = []
        if is_name(id_or_prefix) and id_or_prefix[-1] < "\ud7ff":
            found = self._store.read(run_search.ids_starting_with, self._access.within, id_or_prefix, 4)
        if len(found) > 1 and id_or_prefix not in found:
            raise InvalidInput(f"Several runs' ids start with {id_or_prefix!r}, such as {', '.join(found)}.")
        row = self._store.read(runs.find, found[0]) if found else None
        if row is None:
            raise NotFound(f"There is no run {id_or_prefix[:220]!r}.")
        return row

    def _data(self, job: str | None, value: Any) -> Any:
        """Return arguments or a result with secrets masked, or None if the caller may not see them."""
        return masked(codec.as_json(value)) if self._access.sees_data_of(job) else None

    def _hides_errors_of(self, job: str | None) -> bool:
        """Tell whether to hide errors, which may quote arguments. With no login, Flower shows them anyway."""
        return not self._access.everywhere and not self._access.sees_data_of(job)

    def _error(self, job: str | None, error: str | None) -> str | None:
        """Cut an error down to its class if the caller may not see the job's data. An HTTP status stays."""
        if error and self._hides_errors_of(job) and not _ABOUT_HTTP_STATUS.fullmatch(error):
            return error.partition(":")[0]
        return error

    def _run_views(self, rows: Sequence[Row]) -> list[RunView]:
        owners = self._store.read(jobs.by_name, {job for row in rows if (job := job_of(row))})
        parents = {row.parent_id for row in rows if row.parent_id}
        if self._access.within is not None:
            parents = {row.id for row in self._store.read(run_search.with_ids, self._access.within, parents)}
        views = []
        waiting = self._store.read(places.of, rows)
        for row in rows:
            run, job = runs.as_run(row, place=waiting.get(row.seq)), job_of(row)
            owner = owners.get(job or "")
            shown = {
                "job": run.job and self._access.shown(run.job),
                "reason": run.reason and self._access.reworded(run.reason),
                "error": self._error(job, run.error),
                "parent_id": run.parent_id if run.parent_id in parents else None,
                "data_hidden": not self._access.sees_data_of(job),
                "zone": owner.zone if owner and not jobs.clock_damage(owner) else self._context.zone,
                **{name: self._data(job, getattr(run, name)) for name in ("args", "kwargs", "result")},
            }
            views.append(RunView(**{**{name: getattr(run, name) for name in _RUN_FIELDS}, **shown}))
        return views

    def _detail_of(self, action: Row) -> str | None:
        """Return an action's detail, without the values of an edit that the caller may not see."""
        detail: str | None = action.detail
        if not detail or action.action != "updated":
            return detail
        hidden = [] if self._access.sees_data_of(action.job) else [*DATA_FIELDS]
        return without_values(detail, hidden if self._access.everywhere else [*hidden, "then"])

    def _action_view(self, row: Row) -> ActionView:
        shown = {"job": row.job and self._access.shown(row.job), "detail": self._detail_of(row)}
        return ActionView(**{**row._mapping, **shown})

    def _action_views(self, condition: ColumnElement[bool]) -> list[ActionView]:
        """Read the latest entries of the audit trail that match."""
        return [*map(self._action_view, self._store.read(audit.newest, condition, _MAX_ACTIONS))]


def job_of(run: Row) -> str | None:
    """Return the job whose rules hold for a run: its own or, for a step, its workflow's."""
    job: str | None = run.job or run.workflow_job
    return job


def as_counted(numbers: Iterable[int]) -> Counted:
    """Count the runs of these numbers, or as many of them as one bulk action takes."""
    taken = [*islice(numbers, MOST_COUNTED)]
    return Counted(number=len(taken), counted=encode_counted(taken))


def cursor(after: str | None) -> int | None:
    """Parse the `after` of a list of runs or actions."""
    if after is not None and not (after.isascii() and after.isdigit() and len(after) < 19):
        raise InvalidInput("`after` is not the `next` of an earlier page.", {"after": "is not a cursor"})
    return None if after is None else int(after)
