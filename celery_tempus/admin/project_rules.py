"""Checks a job against its project's rules, whoever saves it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from celery_tempus.db.store import Store
from celery_tempus.db.transaction import Tx
from celery_tempus.engine.access import projects
from celery_tempus.engine.jobs import jobs
from celery_tempus.errors import Conflict, InvalidInput
from celery_tempus.model.access import Access, project_of
from celery_tempus.model.http_call import HTTP_TASK
from celery_tempus.model.job import Job, Refused, as_job, links_renamed, name_in, refusal
from celery_tempus.model.project import Project


class ProjectRules:
    """Validates the jobs that one caller sends."""

    def __init__(self, store: Store, access: Access) -> None:
        self._store = store
        self._access = access
        self._seen: dict[str, Project | None] = {}

    def project(self, job: str | None) -> Project | None:
        """Return a job's project, as it was when it was first asked for."""
        name = project_of(job)
        if name and name not in self._seen:
            self._seen[name] = self._store.read(projects.find, name)
        return self._seen.get(name or "")

    def hold(self, tx: Tx) -> None:
        """Keep the rules that jobs were checked against until the transaction ends. Raises Conflict.

        A later change of the project then finds those jobs, and applies to them.
        """
        for name, seen in sorted(self._seen.items()):
            now = seen and projects.find(tx, name, lock=True)
            if seen and (now is None or now.job_rules != seen.job_rules):
                raise Conflict(
                    f"The project {name!r} has just been {'changed' if now else 'deleted'}. Try again."
                )

    def admit(self, given: Any) -> Job:
        """Return the job as it is to be stored. Raises InvalidInput or Forbidden."""
        job = as_job(self._with_stored_names(given))
        self._access.check_change(job.name)
        name, project = project_of(job.name), self.project(job.name)
        try:
            if project is None and not self._access.everywhere:
                raise ValueError("name: its project does not exist")
            if self._is_prefixed_twice(job.name):
                raise ValueError(f"name: leave out `{name}/`, which is put before every name here")
            has_only_a_path = job.task == HTTP_TASK and str(job.kwargs.get("url")).startswith("/")
            if name and project is None and has_only_a_path:
                raise ValueError(f"http: url: a path needs a project's base URL, and {name!r} is no project")
            if not self._access.everywhere and any(project_of(link.job) != name for link in job.then):
                raise ValueError("then: a link may lead only to a job of the same project")
            return project.admit(job) if project else job
        except ValueError as error:
            raise refusal(job.name, error) from None

    def _is_prefixed_twice(self, name: str) -> bool:
        """Whether a key has put its project before a new name, which would make a twin of the job meant."""
        project = self._access.key_of
        return bool(
            project and name.startswith(f"{project}/{project}/") and not self._store.read(jobs.find, name)
        )

    def admit_call(self, job: Job) -> dict[str, Any]:
        """Return the arguments of one run of an HTTP job, as its project allows them. Raises InvalidInput."""
        project = self.project(job.name)
        try:
            return dict(project.admit_call(job.kwargs) if project else job.kwargs)
        except ValueError as error:
            raise refusal(job.name, error) from None

    def admit_or_refuse(self, given: Any) -> Job | Refused:
        """Like `admit`, but return the error of an invalid job, so that a sync goes on with the others."""
        try:
            return self.admit(given)
        except InvalidInput as error:
            name = given.get("name") if self._access.key_of and isinstance(given, Mapping) else name_in(given)
            return Refused(self._access.stored(name) if name and isinstance(name, str) else "", error)

    def _with_stored_names(self, given: Any) -> Any:
        """Add the project's prefix to the names that a project's key sends."""
        project = self._access.key_of
        if project is None or not isinstance(given, Mapping):
            return given
        if given.get("project") not in (None, project):
            raise refusal(given.get("name"), ValueError(f"project: this request is confined to {project}"))

        name = given.get("name")
        links = {"then": links_renamed(given["then"], self._access.stored)} if "then" in given else {}
        return {
            **given,
            "name": self._access.stored(name) if name and isinstance(name, str) else name,
            **links,
        }
