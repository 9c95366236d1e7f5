"""Jobs, as people and keys read and change them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from celery_tempus.admin import preview
from celery_tempus.admin.job_queries import JobQueries
from celery_tempus.admin.project_rules import ProjectRules
from celery_tempus.admin.views import Change, Done, JobDetail, Preview, Started, Synced
from celery_tempus.api.jobs import Jobs
from celery_tempus.engine.access import projects
from celery_tempus.engine.jobs import jobs
from celery_tempus.errors import Conflict, Forbidden, InvalidInput, NotFound
from celery_tempus.model import codec
from celery_tempus.model.job import Job
from celery_tempus.model.secrets import masked
from celery_tempus.model.sync_report import SyncReport
from celery_tempus.model.text import storable
from celery_tempus.sources.files import job_files
from celery_tempus.sources.source import with_stored_secrets


class JobService(JobQueries):
    def save(self, data: Mapping[str, Any], *, only_new: bool = False) -> JobDetail:
        job = ProjectRules(self._store, self._access).admit(data)
        with self._changing(job.name):
            job = with_stored_secrets(self._store, self._with_unseen_links(job))
            try:
                Jobs(self._context).save(job, only_new=only_new)
            except Conflict:
                raise Conflict(f"There is already a job named {self._access.shown(job.name)!r}.") from None
        return self.show(self._access.shown(job.name))

    def _with_unseen_links(self, job: Job) -> Job:
        """An operator may have linked it to a job that the asker is not shown, and so cannot have kept."""
        row = None if self._access.everywhere else self._store.read(jobs.find, job.name)
        unseen = [
            link
            for link in (jobs.as_stored_job(row).then if row else ())
            if not self._access.grant_for(link.job)
        ]
        return job.model_copy(update={"then": [*job.then, *unseen]}) if unseen else job

    def pause(self, name: str, reason: str | None = None) -> Done:
        row = self._job_row(name)
        with self._changing(row.name):
            Jobs(self._context).pause(row.name, reason)
        return Done(message=f"Job {name!r} is paused until it is resumed.")

    def resume(self, name: str) -> Done:
        row = self._job_row(name)
        with self._changing(row.name):
            self._check_task(row.name, row.task)
            Jobs(self._context).resume(row.name)
        if row.paused and row.source:
            return Done(
                message=f"Job {name!r} is resumed, but {row.origin} declares it paused, which will return."
            )
        return Done(message=f"Job {name!r} {'is resumed' if jobs.pause_reason(row) else 'was not paused'}.")

    def delete(self, name: str) -> Done:
        row = self._job_row(name)
        with self._changing(row.name):
            Jobs(self._context).delete(row.name)
        returns = (
            f" It returns for as long as {row.origin} declares it."
            if row.source and not row.retired_reason
            else ""
        )
        return Done(message=f"Job {name!r} is deleted; its history stays.{returns}")

    def run(self, name: str) -> Started:
        row = self._job_row(name)
        with self._changing(row.name):
            self._check_task(row.name, row.task)
            return Started(ids=[Jobs(self._context).run(row.name).id])

    def backfill(self, name: str, start: datetime | str, end: datetime | str) -> Started:
        row = self._job_row(name)
        with self._changing(row.name):
            self._check_task(row.name, row.task)
            try:
                return Started(
                    ids=[handle.id for handle in Jobs(self._context).backfill(row.name, start, end)]
                )
            except ValueError as error:
                raise InvalidInput(str(error)) from None

    def reload(self) -> Done:
        if not self._access.everywhere and not self._access.why_read_only:
            raise Forbidden("Only an operator may reload, since it concerns every beat.")
        with self._changing(None):
            Jobs(self._context).reload()
        return Done(message="Every running beat is asked to read its declarations again.")

    def sync_file(self, content: bytes, format: job_files.Format, name: str, **options: Any) -> Synced:
        return self.sync(job_files.parse(content, format, name), **options)

    def sync(
        self,
        declared: Iterable[Any],
        source: str | None,
        prune: bool = False,
        dry_run: bool = False,
        project: str | None = None,
    ) -> Synced:
        """With `project`, and for a project's key, the names are those within the project."""
        access = self._access
        if project and project != access.key_of:
            access.check_change(f"{project}/")
            if "/" in project or not self._store.read(projects.find, project):
                raise NotFound(f"There is no project named {project[:80]!r}.")
            return JobService(self._context, access.narrowed_to(project), self._wording).sync(
                declared, source, prune, dry_run
            )
        if not access.key_of and not access.everywhere and access.may_change_some:
            raise InvalidInput("Say which project these jobs are for.", {"project": "is required"})
        with self._changing(access.key_of and f"{access.key_of}/"):
            if prune and not source and not access.key_of:
                raise InvalidInput(
                    "To prune, name the jobs' owner with `source`, so that nobody else's are paused."
                )
            source = source or "api"
            admitted = map(ProjectRules(self._store, access).admit_or_refuse, declared)
            owner = f"project:{access.key_of}:{source}" if access.key_of else source
            report = Jobs(self._context).sync(admitted, prune, dry_run, source=owner)
        return self._synced(report, dry_run)

    def _synced(self, report: SyncReport, dry_run: bool) -> Synced:
        access = self._access
        changes = [
            Change(
                name=storable(access.shown(change.name)),
                action=change.action,
                fields={
                    field: (self._shown_value(field, old), self._shown_value(field, new))
                    for field, (old, new) in change.fields.items()
                },
                error=change.error and storable(access.reworded(change.error)),
                note=change.note and access.reworded(change.note),
            )
            for change in report.changes
        ]
        return Synced(dry_run=dry_run, changes=changes)

    def _shown_value(self, field: str, value: Any) -> Any:
        value, access = codec.as_json(value), self._access
        if field == "then" and value:
            visible = (link for link in value if access.grant_for(link["job"]))
            return [{**link, "job": access.shown(link["job"])} for link in visible]
        return masked(value)

    def preview(self, schedule: Any, timezone: str | None = None, count: int = 5) -> Preview:
        return preview.of(schedule, timezone or self._context.zone, count, wording=self._wording)
