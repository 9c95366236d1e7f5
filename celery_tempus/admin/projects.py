"""Projects, their members and keys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import TypeVar

from celery_tempus.admin.base import BaseService
from celery_tempus.admin.views import Done, KeyView, Member, MemberView, NewKey, ProjectView, RotatedKey
from celery_tempus.db import audit
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.access import api_keys, confining, projects
from celery_tempus.errors import Forbidden, InvalidInput, NotFound
from celery_tempus.model.access import Grant
from celery_tempus.model.project import Project
from celery_tempus.model.text import as_name, is_name
from celery_tempus.queries import job_search

T = TypeVar("T")

_JOBS_AT_ONCE = 200
_JOBS_NAMED = 5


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

    def save(
        self, project: Project, *, only_new: bool = False, version: str | None = None, dry_run: bool = False
    ) -> ProjectView:
        """Create a project or change its rules. The reply's notes say what that does to its jobs."""
        save = projects.replaced_by if dry_run else projects.save
        old = self._manage(None, lambda tx: save(tx, project, only_new, version))
        affected: dict[confining.Effect, list[str]] = defaultdict(list)
        for rows in self._jobs_of(project.name) if old is None or project.job_rules != old.job_rules else ():
            effects = {row.name: confining.effects_on(row, project, old) for row in rows}
            if not dry_run and (names := [name for name in effects if effects[name]]):
                effects = self._manage(
                    None, partial(confining.apply, name=project.name, old=old, job_names=names)
                )
            for name, own in effects.items():
                for effect in own:
                    affected[effect].append(name)
        notes = [self._note(effect, names, project, dry_run) for effect, names in affected.items()]
        return self._view(project).model_copy(update={"notes": notes})

    def _jobs_of(self, project: str) -> Iterator[Sequence[Row]]:
        after = None
        while rows := self._store.read(job_search.page, [project], None, None, after, _JOBS_AT_ONCE):
            yield rows
            after = rows[-1].name

    def _note(self, effect: confining.Effect, names: Sequence[str], project: Project, dry_run: bool) -> str:
        """Say which jobs a save affects in one way, or would."""
        _ = self._wording.translations.gettext
        will, did = {
            "adopted": [_("Jobs that become the project's, because of their names")] * 2,
            "paused": (
                _("Jobs that will be paused, because their task is no longer allowed"),
                _("Jobs paused, because their task is no longer allowed"),
            ),
            "moved": (_("Jobs that will move to the queue {queue}"), _("Jobs moved to the queue {queue}")),
            "failing": [_("Jobs that will fail, because their URL or a variable is no longer allowed")] * 2,
        }[effect]
        text = (will if dry_run else did).format(queue=project.default_queue or _("that Celery routes to"))
        more = ", \u2026" if len(names) > _JOBS_NAMED else ""
        return f"{text}: {len(names):,} ({', '.join(names[:_JOBS_NAMED])}{more})."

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

    def roles_count(self) -> bool:
        """Tell whether a global administrator is named. Until then, everyone who signs in is one."""
        return bool(self._store.read(projects.administrators))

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

    def key(self, id: str) -> KeyView:
        return KeyView.model_validate(self._find_key(id))

    def add_key(self, project: str | None) -> NewKey:
        """Make an API key, which is shown only this once."""
        if project is not None:
            self._find(project)
        key_id, key = self._manage(project, lambda tx: api_keys.create(tx, project, self._creator))
        return NewKey(id=key_id, key=key)

    def rotate_key(self, id: str, grace: timedelta) -> RotatedKey:
        """Replace a key with a new one. The old one works a while longer."""
        old = self._find_key(id)
        key_id, key, end = self._manage(
            old.project, lambda tx: api_keys.rotate(tx, old, grace, self._creator)
        )
        return RotatedKey(id=key_id, key=key, old_key_ends_at=end)

    def revoke_key(self, id: str) -> Done:
        """End a key at once."""
        old = self._find_key(id)
        self._manage(old.project, lambda tx: api_keys.revoke(tx, old))
        return Done(message=f"The key {id} no longer works.")

    @property
    def _creator(self) -> str:
        return as_name(self._access.actor or "?")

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
            raise NotFound(api_keys.NO_SUCH_KEY)
        return row

    def _view(self, project: Project) -> ProjectView:
        name, grant = project.name, self._access.grant_for(f"{project.name}/")
        members = self._store.read(projects.members, name) if self._access.may_manage(name) else ()
        administrators = self._store.read(projects.administrators) if members else set()
        return ProjectView(
            settings=project,
            version=project.version,
            role=grant.role if grant else "reader",
            jobs=self._store.read(job_search.count, [name]),
            members=[
                MemberView(
                    **row._mapping, is_global_administrator=not administrators or row.person in administrators
                )
                for row in members
            ],
            keys=self.keys(name),
        )
