"""Changes to jobs that people and API keys ask for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from celery_tempus.admin import preview
from celery_tempus.admin.job_queries import JobQueries, visible_links
from celery_tempus.admin.project_rules import ProjectRules
from celery_tempus.admin.requests import JobsFile
from celery_tempus.admin.views import Backfilled, Change, Done, JobDetail, Preview, Started, Synced
from celery_tempus.admin.wording import ENGLISH
from celery_tempus.api.jobs import Jobs, with_arguments
from celery_tempus.db.transaction import Row
from celery_tempus.engine.access import projects
from celery_tempus.engine.jobs import jobs, periodic_tasks
from celery_tempus.engine.runs import run_now_and_backfill
from celery_tempus.errors import Conflict, Forbidden, InvalidInput, NotFound
from celery_tempus.model import codec
from celery_tempus.model.access import Access
from celery_tempus.model.http_call import HTTP_TASK
from celery_tempus.model.job import PERIODIC_TASKS, Job, UnreadableJob, refusal
from celery_tempus.model.job_edits import edited
from celery_tempus.model.secrets import has_mask, masked
from celery_tempus.model.sync_report import SyncReport
from celery_tempus.model.text import storable
from celery_tempus.schedules import parse_instant
from celery_tempus.sources.files import job_files
from celery_tempus.sources.source import with_stored_secrets


class JobService(JobQueries):
    """Checks the caller's rights, and changes jobs through `tempus.jobs`."""

    def save(
        self, data: Mapping[str, Any], *, only_new: bool = False, version: str | None = None
    ) -> JobDetail:
        """Create a job, or replace the one of its name. A masked value keeps the stored one."""
        rules = ProjectRules(self._store, self._access)
        job = rules.admit(data)
        with self._changing(job.name):
            if version is not None:  # or a mask would be blamed for standing for nothing
                jobs.check_version(self._store.read(jobs.find, job.name), job.name, version)
            job = with_stored_secrets(self._store, self._with_unseen_links(job))
            try:
                Jobs(self._context, rules.hold).save(job, only_new=only_new, version=version)
            except Conflict as error:
                raise Conflict(self._access.reworded(str(error))) from None
        return self.show(self._access.shown(job.name))

    def edit(self, name: str, changes: Mapping[str, Any], version: str | None = None) -> JobDetail:
        """Change some of a job's fields, and leave the others as they are."""
        try:
            row = self._job_row(name)
        except NotFound:
            if self._access.may_change(self._access.stored(name)):
                jobs.check_version(None, name, version)
            raise
        self._access.check_change(row.name)
        jobs.check_version(row, name, version)
        job = jobs.as_stored_job(row)
        if isinstance(job, UnreadableJob):
            raise InvalidInput(f"Job {name!r} cannot be read, so it cannot be edited. {job.problem}")
        try:
            data = edited(self._definition(job, row.paused, reveal=True), changes)
        except ValueError as error:
            raise refusal(name, error) from None
        return self.save(data, version=job.version)

    def _with_unseen_links(self, job: Job) -> Job:
        """Keep the stored links to jobs that the caller may not see, and so cannot have sent."""
        row = None if self._access.everywhere else self._store.read(jobs.find, job.name)
        stored = jobs.as_stored_job(row).then if row else ()
        unseen = [link for link in stored if not self._access.grant_for(link.job)]
        is_unedited = [link for link in stored if link not in unseen] == [*job.then]
        links = stored if is_unedited else [*job.then, *unseen]
        return job.model_copy(update={"then": links}) if unseen else job

    @contextmanager
    def _changing_job(self, name: str, starts_runs: bool = False) -> Iterator[Row]:
        """Yield the row of a job that the caller may change, and audit the block's writes."""
        row = self._job_row(name)
        with self._changing(row.name):
            if starts_runs:
                self._check_task(row.name, row)
            yield row

    def _allowed_to_resume(self, row: Row) -> Jobs:
        """Check the job's task, and return a `Jobs` that writes only while its project's rules stay."""
        rules = ProjectRules(self._store, self._access)
        rules.project(row.name)  # before the check, so that no change falls between the two
        self._check_task(row.name, row)
        return Jobs(self._context, rules.hold)

    def pause(self, name: str, reason: str | None = None, until: str | None = None) -> Done:
        """Stop a job's new instants until it is resumed, or until a time."""
        with self._changing_job(name) as row:
            changer = Jobs(self._context) if until is None else self._allowed_to_resume(row)
            changer.pause(row.name, reason, until=until)
        end = jobs.as_stored_job(self._job_row(name)).paused_until
        until = ENGLISH.time(end, row.zone) if end else "it is resumed"
        return Done(
            message=f"Job {name!r} is paused until {until}. Its unfinished runs go on, with their retries."
        )

    def resume(self, name: str) -> Done:
        """End a pause."""
        with self._changing_job(name) as row:
            self._allowed_to_resume(row).resume(row.name)
        result = "is resumed" if jobs.pause_reason(row) else "was not paused"
        if periodic_tasks.is_held_by_its_row(row) or (row.paused and row.source == PERIODIC_TASKS):
            result = "is resumed for five minutes at most. Enable its periodic task in django-celery-beat"
        elif row.paused and row.source:
            result = f"is resumed, but {row.origin} declares it paused, which will return"
        return Done(message=f"Job {name!r} {result}.")

    def delete(self, name: str, version: str | None = None) -> Done:
        """Delete a job and cancel its waiting runs."""
        with self._changing_job(name) as row:
            Jobs(self._context).delete(row.name, version=version)
        is_declared = row.source and not row.retired_reason
        returns = f" It returns for as long as {row.origin} declares it." if is_declared else ""
        return Done(message=f"Job {name!r} is deleted; its history stays.{returns}")

    def run(
        self, name: str, args: Sequence[Any] | None = None, kwargs: Mapping[str, Any] | None = None
    ) -> Started:
        """Run a job now, with other arguments if they are given."""
        with self._changing_job(name, starts_runs=True) as row:
            if has_mask([args, kwargs]):
                raise InvalidInput("A masked value stands for no stored one here. Write it out.")
            if kwargs and row.task == HTTP_TASK:
                job = with_arguments(jobs.as_stored_job(row), args, kwargs)
                kwargs = ProjectRules(self._store, self._access).admit_call(job)
            return Started(ids=[Jobs(self._context).run(row.name, args, kwargs).id])

    def backfill(
        self,
        name: str,
        start: datetime | str,
        end: datetime | str,
        dry_run: bool = False,
        at_most: int | None = None,
    ) -> Backfilled:
        """Run the past instants in a range that have had no run."""
        with self._changing_job(name, starts_runs=True) as row:
            try:
                owed = self._store.read(
                    run_now_and_backfill.owed, row.name, *map(parse_instant, (start, end))
                )
            except ValueError as error:
                raise InvalidInput(str(error)) from None
            if at_most is not None and len(owed) > at_most:
                raise Conflict(f"That range is now owed {len(owed):,}, and not {at_most:,}. No run was made.")
            if not owed:
                return Backfilled(ids=[])
            # Up to the last that was counted, since more instants may pass meanwhile.
            made = [] if dry_run else Jobs(self._context).backfill(row.name, owed[0], owed[-1])
            count = len(owed if dry_run else made)
            return Backfilled(ids=[run.id for run in made], count=count, first=owed[0], last=owed[-1])

    def reload(self) -> Done:
        """Have every beat read its declarations again."""
        if not self._access.everywhere and not self._access.why_read_only:
            raise Forbidden("Only an operator may reload, since it concerns every beat.")
        with self._changing(None):
            Jobs(self._context).reload()
        return Done(message="Every running beat is asked to read its declarations again.")

    def sync(
        self,
        file: JobsFile,
        source: str | None,
        prune: bool = False,
        dry_run: bool = False,
        project: str | None = None,
    ) -> Synced:
        """Apply a jobs file. The status is 207 if some jobs were refused; the others are applied.

        With `project`, and for a project's key, the names are those within the project.
        """
        access, declared = self._access, job_files.parse(*file)
        if project and project != access.key_of:
            access.check_change(f"{project}/")
            if "/" in project or not self._store.read(projects.find, project):
                raise NotFound(f"There is no project named {project[:80]!r}.")
            access = access.narrowed_to(project)
        if not access.key_of and not access.everywhere and access.may_change_some:
            raise InvalidInput("Say which project these jobs are for.", {"project": "is required"})
        with self._changing(access.key_of and f"{access.key_of}/"):
            if prune and not source and not access.key_of:
                raise InvalidInput(
                    "To prune, name the jobs' owner with `source`, so that nobody else's are paused."
                )
            source = source or "api"
            rules = ProjectRules(self._store, access)
            admitted = map(rules.admit_or_refuse, declared)
            owner = f"project:{access.key_of}:{source}" if access.key_of else source
            report = Jobs(self._context, rules.hold).sync(admitted, prune, dry_run, source=owner)
        return _sync_view(report, dry_run, access)

    def preview(
        self,
        schedule: str,
        timezone: str | None = None,
        count: int = 5,
        calendar: str | None = None,
        job: str | None = None,
        paused: bool | None = None,
        **bounds: str | None,
    ) -> Preview:
        """A schedule in words, and its next instants."""
        return preview.of(
            _text_or_json("schedule", schedule),
            timezone or self._context.zone,
            count,
            self._store.read(lambda tx: tx.now),
            self._wording,
            _text_or_json("calendar", calendar),
            self._visible_row(job) if job else None,
            paused,
            **bounds,
        )


def _text_or_json(field: str, text: str | None) -> Any:
    try:
        return job_files.load(text, "json") if text and text.startswith(("{", "[")) else text
    except ValueError as error:
        raise InvalidInput(f"{field}: {error}", {field: str(error)}) from None


def _sync_view(report: SyncReport, dry_run: bool, access: Access) -> Synced:
    """Turn a sync's report into what the caller may see of it."""

    def shown(field: str, value: Any) -> Any:
        value = codec.as_json(value)
        return visible_links(value, access) if field == "then" and value else masked(value)

    changes = [
        Change(
            name=storable(access.shown(change.name)),
            action=change.action,
            fields={name: (shown(name, old), shown(name, new)) for name, (old, new) in change.fields.items()},
            error=change.error and storable(access.reworded(change.error)),
            note=change.note and access.reworded(change.note),
        )
        for change in report.changes
    ]
    return Synced(dry_run=dry_run, changes=changes)
