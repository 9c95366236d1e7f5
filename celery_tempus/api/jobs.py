"""`tempus.jobs`."""

from __future__ import annotations

import builtins
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from celery_tempus import tracing
from celery_tempus.api import sessions
from celery_tempus.api.handle import Handle
from celery_tempus.api.runs import check_limit
from celery_tempus.context import Context
from celery_tempus.db import store_info
from celery_tempus.db.store import Store
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import changes, definitions, jobs
from celery_tempus.engine.runs import run_now_and_backfill
from celery_tempus.errors import InvalidInput
from celery_tempus.model.arguments import argument_error, checked
from celery_tempus.model.http_call import HTTP_TASK
from celery_tempus.model.job import CODE, Job, Refused, StoredJob, as_job, refusal
from celery_tempus.model.sync_report import JobChange, SyncReport
from celery_tempus.model.text import as_name, searchable, storable
from celery_tempus.queries import job_search
from celery_tempus.schedules import parse_duration, parse_instant
from celery_tempus.sources.source import Source

T = TypeVar("T")
JobLike = Job | Mapping[str, Any]
_PAGE = 2_000
_PER_STEP = 500


def with_arguments(job: StoredJob, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None) -> Job:
    """Return the job as one run of it is to be called. Raises InvalidInput."""
    try:
        if not isinstance(kwargs, Mapping | None):
            raise ValueError(f"kwargs: must be a mapping, not {type(kwargs).__name__}")
        if job.workflow is not None:
            raise ValueError("a workflow takes no arguments; its steps have their own")
        if args and job.task == HTTP_TASK:
            raise ValueError("args: an HTTP call has only kwargs, such as `url` and `body`")
        given = {"args": job.args if args is None else args, "kwargs": {**job.kwargs, **(kwargs or {})}}
        changed: Job = job.model_copy(update=given)
    except ValueError as error:
        raise refusal(job.name, error) from None
    return changed


def _time_or_duration(until: datetime | timedelta | str) -> datetime | timedelta:
    with suppress(ValueError):
        return parse_duration(until)
    try:
        return parse_instant(until)
    except ValueError as error:
        problem = f"{error}; or give a duration such as '2h'"
        raise InvalidInput(f"until: {problem}", {"until": problem}) from None


class Jobs:
    """Saves, reads, pauses and runs jobs. With `session`, a write joins that transaction."""

    def __init__(self, context: Context, precondition: Callable[[Tx], None] = lambda tx: None) -> None:
        self._context = context
        self._precondition = precondition

    def _write(self, store: Store, session: Any, function: Callable[..., T], /, *args: Any) -> T:
        """Make a change, unless the precondition raises in the same transaction."""

        def write(tx: Tx) -> T:
            self._precondition(tx)
            return function(tx, *args)

        return sessions.write(store, session, write)

    def save(
        self, job: JobLike, session: Any = None, *, only_new: bool = False, version: str | None = None
    ) -> StoredJob:
        """Create the job, or replace the one of that name, and return it as stored.

        Its next instant moves only if its schedule has changed. With `only_new`, a name that is taken raises
        `Conflict`. With the `version` of the job that you read, so does one that has changed or gone since.
        """
        encoded = self._encode([job])

        def save(tx: Tx) -> Row:
            definitions.save(tx, encoded, only_new, version)
            return jobs.require(tx, encoded[0].name)

        return jobs.as_stored_job(self._write(self._context.store_for_new_jobs(), session, save))

    def save_many(self, jobs: Iterable[JobLike], session: Any = None) -> int:
        """Save the jobs in one transaction, and return their number. If one is refused, none is saved."""
        encoded = self._encode(jobs)
        self._write(self._context.store_for_new_jobs(), session, definitions.save, encoded)
        return len(encoded)

    def _encode(self, given: Iterable[JobLike]) -> builtins.list[definitions.Encoded]:
        """Validate jobs, and turn them into what is stored."""
        app, zone = self._context.app, self._context.zone
        encoded = []
        for job in map(as_job, given):
            encoded.append(definitions.encode(checked(app, job), zone))
        for name, count in Counter(job.name for job in encoded).most_common(1):
            if count > 1:
                raise refusal(name, ValueError(f"its name is given {count} times"))
        return encoded

    def get(self, name: str) -> StoredJob | None:
        """Return the job of that name, or None."""
        row = self._context.store.read(jobs.find, name)
        return jobs.as_stored_job(row) if row else None

    def list(
        self,
        *,
        tag: str | None = None,
        prefix: str | None = None,
        after: Job | str | None = None,
        limit: int | None = None,
    ) -> builtins.list[StoredJob]:
        """List jobs in the order of their names: all of them, or those with a `tag` or a name's `prefix`.

        To get the next page, pass the last job of this one, or its name, as `after`.
        """
        check_limit(limit)
        given = {"tag": tag, "prefix": prefix, "after": after.name if isinstance(after, Job) else after}
        for field, text in given.items():
            if not isinstance(text, str | None):
                raise InvalidInput(f"{field} must be text, not {type(text).__name__}.")
        wanted = {field: text and searchable(text) for field, text in given.items()}
        return [*islice(self._read(min(limit or _PAGE, _PAGE), **wanted), limit)]

    def __iter__(self) -> Iterator[StoredJob]:
        """Yield every job, with only a page of them in memory."""
        return self._read(_PAGE)

    def _read(self, size: int, /, after: str | None = None, **wanted: str | None) -> Iterator[StoredJob]:
        while rows := self._context.store.read(job_search.page, None, None, None, after, size, **wanted):
            yield from map(jobs.as_stored_job, rows)
            after = rows[-1].name

    def delete(self, name: str, session: Any = None, *, version: str | None = None) -> None:
        """Remove the job and cancel its runs that have not started. Its history stays.

        With the `version` of the job that you read, one that has been changed since raises `Conflict`.
        """
        self._write(self._context.store, session, changes.delete, name, True, version)

    def pause(
        self,
        name: str,
        reason: str | None = None,
        session: Any = None,
        *,
        until: datetime | timedelta | str | None = None,
    ) -> None:
        """Stop the job from firing until `resume` is called, whatever is saved or deployed meanwhile.

        With `until` it resumes by itself. That is a duration from now, or a time. A time without a zone is in
        the job's.
        """
        reason, end = (
            storable(reason or "Paused by hand."),
            None if until is None else _time_or_duration(until),
        )
        self._write(self._context.store, session, changes.pause, name, reason, end)

    def resume(self, name: str, session: Any = None) -> None:
        """End the job's pause. The instants that passed during the pause do not run."""
        self._write(self._context.store, session, changes.resume, name)

    def reload(self, session: Any = None) -> None:
        """Make every running beat read its jobs files and other declarations again."""
        self._write(self._context.store, session, store_info.ask_for_reload)

    def run(
        self,
        name: str,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        *,
        session: Any = None,
    ) -> Handle:
        """Run the job now, even if it is paused, and return a handle to the run.

        If the job does not allow overlap, the run waits behind an unfinished one. For this run alone, `args`
        replace the job's own, and `kwargs` are merged into the job's own.
        """
        store, call_json = self._context.store_for_new_runs(), None
        if args is not None or kwargs is not None:
            row = sessions.read(store, session, jobs.require, name)
            if row.in_code:
                raise InvalidInput(
                    f"Job {name!r} takes no other arguments: part of it lives in a beat's code."
                )
            job = with_arguments(jobs.as_stored_job(row), args, kwargs)
            # Saving lets a job without a schedule lack the argument that a link would pass.
            if problem := argument_error(self._context.app.tasks.get(job.task), job.args, job.kwargs):
                raise InvalidInput(f"Job {name!r} was not run: {problem}")
            [encoded] = self._encode([job])
            call_json = encoded.columns["call_json"]
        run_id = self._write(store, session, run_now_and_backfill.run_now, name, call_json, tracing.current())
        return Handle(self._context, run_id)

    def backfill(
        self, name: str, start: datetime | str, end: datetime | str, session: Any = None
    ) -> builtins.list[Handle]:
        """Make a run for each past instant from `start` to `end` that has not had one.

        Both ends are included. Returns a handle for each new run.
        """
        store = self._context.store_for_new_runs()
        job, now = sessions.read(store, session, lambda tx: (jobs.require(tx, name), tx.now))
        instants = run_now_and_backfill.instants_between(job, parse_instant(start), parse_instant(end), now)
        jobs.require_its_code(job)
        made: builtins.list[str] = []
        try:
            for step in sessions.steps(
                store, session, instants, _PER_STEP, lambda instant: len(job.call_json)
            ):
                made += self._write(store, session, run_now_and_backfill.backfill, name, step)
        finally:
            if made:
                self._write(
                    store,
                    session,
                    run_now_and_backfill.record_backfill,
                    name,
                    len(made),
                    instants[0],
                    instants[-1],
                )
        return [Handle(self._context, run_id) for run_id in made]

    def sync(
        self,
        jobs: Iterable[JobLike | Refused],
        prune: bool = False,
        dry_run: bool = False,
        *,
        source: str = "sync",
        session: Any = None,
    ) -> SyncReport:
        """Create or update the jobs of a list, and report what happened to each.

        A refused job stops no other. `source` names the list. With `prune`, a job that the same source gave
        before and no longer gives is paused. With `dry_run`, nothing is changed.
        """
        if source == CODE:
            raise InvalidInput(f"The source name {CODE!r} is taken by decorators and beat_schedule.")
        declared = Source(self._context, as_name(source))
        for job in jobs:
            declared.add(job, origin=source)
        if prune and not declared.names:
            raise InvalidInput(
                f"{source} declares no job, so pruning would pause all of its jobs. Nothing was changed."
            )
        if not dry_run:
            self._context.store_for_new_jobs()
        store = self._context.store
        changes, dropped = declared.apply(
            dry_run,
            read=partial(sessions.read, store, session),
            write=partial(self._write, store, session),
        )
        if prune:
            for chunk in [] if dry_run else sessions.steps(store, session, dropped, _PER_STEP):
                reason = f"{declared.name} no longer declares it."
                self._write(store, session, definitions.retire, declared.name, chunk, reason)
            changes += [JobChange(name, "retired") for name in dropped]
        return SyncReport(changes)
