"""Projects, their members and keys."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import TypeVar

from celery_tempus.admin.base import BaseService
from celery_tempus.admin.views import Done, KeyView, Member, NewKey, ProjectView
from celery_tempus.db import audit
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.access import api_keys, projects
from celery_tempus.errors import Forbidden, InvalidInput, NotFound
from celery_tempus.model.access import Grant
from celery_tempus.model.project import Project
from celery_tempus.model.text import as_name, is_name
from celery_tempus.queries import job_search

T = TypeVar("T")

_JOBS_AT_ONCE = 200


class ProjectService(BaseService):
    """Manages projects, roles and API keys."""

    def listed(self) -> list[ProjectView]:
        """List your projects."""
        return [self._view(project) for project in self._store.read(projects.listed, self._access.within)]

    def are_in_use(self) -> bool:
        return (
            self._store.read(projects.any_exist) if self._access.everywhere else bool(self._access.projects)
        )

    def show(self, name: str) -> ProjectView:
        return self._view(self._find(name))

    def save(self, project: Project, *, only_new: bool = False) -> ProjectView:
        """Create a project or change its limits."""
        old = self._store.read(projects.find, project.name) or project
        self._manage(None, lambda tx: projects.save(tx, project, only_new))
        is_same = (old.tasks, old.queues) == (project.tasks, project.queues)
        notes = [] if is_same else self._confine_jobs(project, old)
        return self._view(project).model_copy(update={"notes": notes})

    def _confine_jobs(self, project: Project, old: Project) -> list[str]:
        """Pause or move the jobs that break a project's new rules, and say how many."""
        done: Counter[str] = Counter()
        after = None
        while rows := self._store.read(job_search.page, [project.name], None, None, after, _JOBS_AT_ONCE):
            names = [row.name for row in rows]
            done += self._manage(None, partial(projects.confine_jobs, project=project, old=old, names=names))
            after = names[-1]
        notes = {
            "paused": "Jobs paused, because their task is no longer allowed",
            "moved": f"Jobs moved to the queue {project.default_queue or 'that Celery routes to'}",
        }
        return [f"{notes[what]}: {number:,}." for what, number in done.items()]

    def delete(self, name: str) -> Done:
        """Delete a project that has no jobs."""
        self._find(name)
        self._manage(None, lambda tx: projects.delete(tx, name))
        return Done(message=f"The project {name!r} is deleted, with its members and keys.")

    def set_member(self, name: str, member: Member) -> Done:
        """Give someone a role in a project."""
        self._find(name)
        grant = Grant(member.role, member.sees_data or member.role != "reader")
        self._manage(name, lambda tx: projects.set_member(tx, name, member.person, grant))
        return Done(message=f"{member.person} is now {member.role} of {name!r}.")

    def remove_member(self, name: str, person: str) -> Done:
        """Take someone out of a project."""
        self._find(name)
        if not self._manage(name, lambda tx: projects.set_member(tx, name, as_name(person), None)):
            raise NotFound(f"{as_name(person)} is no member of {name!r}.")
        return Done(message=f"{person} is no longer a member of {name!r}.")

    def administrators(self) -> list[str]:
        return sorted(self._store.read(projects.administrators)) if self._access.may_manage(None) else []

    def set_administrator(self, person: str, is_one: bool) -> Done:
        if not is_name(person):
            raise InvalidInput(f"{person!r:.80} is not a name that anyone signs in with.")
        grant = Grant("admin") if is_one else None
        if (
            not self._manage(None, lambda tx: projects.set_member(tx, projects.EVERYWHERE, person, grant))
            and not is_one
        ):
            raise NotFound(f"{person} is no global administrator.")
        return Done(message=f"{person} is {'now' if is_one else 'no longer'} a global administrator.")

    def keys(self, name: str | None) -> list[KeyView]:
        """List a project's keys or, with None, the operators'."""
        return (
            [KeyView.model_validate(row) for row in self._store.read(api_keys.of, name)]
            if self._access.may_manage(name)
            else []
        )

    def add_key(self, project: str | None) -> NewKey:
        """Make an API key, which is shown only this once."""
        if project is not None:
            self._find(project)
        return self._manage(project, lambda tx: self._new_key(tx, project))

    def rotate_key(self, id: str, grace: timedelta) -> NewKey:
        """Replace a key with a new one."""
        old = self._find_key(id)

        def rotate(tx: Tx) -> NewKey:
            api_keys.end(tx, old, grace)
            return self._new_key(tx, old.project)

        return self._manage(old.project, rotate)

    def revoke_key(self, id: str) -> Done:
        """End a key at once."""
        old = self._find_key(id)
        self._manage(old.project, lambda tx: api_keys.end(tx, old, timedelta(0)))
        return Done(message=f"The key {id} no longer works.")

    def _new_key(self, tx: Tx, name: str | None) -> NewKey:
        key_id, key = api_keys.create(tx, name, as_name(self._access.actor or "?"))
        return NewKey(id=key_id, key=key)

    def _manage(self, name: str | None, change: Callable[[Tx], T]) -> T:
        """Make an audited change, if the caller administers the project or, with None, everything."""
        if not self._access.may_manage(name):
            who = "a global administrator" if name is None else "the project's administrators"
            raise Forbidden(self._access.why_read_only or f"Only {who} may do that.")
        with audit.acting_as(self._access.actor):
            return self._store.write(change)

    def _find(self, name: str) -> Project:
        project = self._store.read(projects.find, name) if self._access.grant_for(f"{name}/") else None
        if project is None:
            raise NotFound(f"There is no project named {name[:80]!r}.")
        return project

    def _find_key(self, key_id: str) -> Row:
        row = self._store.read(api_keys.find, key_id)
        if row is None or not self._access.grant_for(row.project and f"{row.project}/"):
            raise NotFound("There is no such key. Give its whole id, as `keys list` shows it.")
        return row

    def _view(self, project: Project) -> ProjectView:
        name, grant = project.name, self._access.grant_for(f"{project.name}/")
        members = self._store.read(projects.members, name) if self._access.may_manage(name) else ()
        return ProjectView(
            settings=project,
            role=grant.role if grant else "reader",
            jobs=self._store.read(job_search.count, [name]),
            members=[Member.model_validate(row) for row in members],
            keys=self.keys(name),
        )
