"""Who is asking, and what they may see and do."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from celery_tempus.errors import Forbidden

Role = Literal["reader", "writer", "admin"]


class Grant(NamedTuple):
    """A role, in one project or in all."""

    role: Role
    sees_data: bool = True  # arguments, results and response bodies


def project_of(job: str | None) -> str | None:
    project, slash, _ = (job or "").partition("/")
    return project if slash else None


@dataclass(frozen=True, slots=True)
class Access:
    """The rights of one person or API key."""

    actor: str | None = None  # as the record of actions names them
    everywhere: Grant | None = None
    projects: Mapping[str, Grant] = field(default_factory=dict)
    key_of: str | None = None  # a project's key sees its jobs without the project's name
    why_read_only: str | None = None

    @property
    def within(self) -> list[str] | None:
        """The projects to which every query is confined, or None if it is not."""
        return None if self.everywhere else sorted(self.projects)

    def grant_for(self, job: str | None) -> Grant | None:
        return self.everywhere or self.projects.get(project_of(job) or "")

    def sees_data_of(self, job: str | None) -> bool:
        grant = self.grant_for(job)
        return grant is not None and grant.sees_data

    def may_change(self, job: str | None) -> bool:
        grant = self.grant_for(job)
        return grant is not None and grant.role != "reader" and not self.why_read_only

    @property
    def may_change_some(self) -> bool:
        return self.may_change(None) or any(self.may_change(f"{project}/") for project in self.projects)

    def may_manage(self, project: str | None) -> bool:
        """Whether they may manage the project's members and keys. With None: projects and operators' keys."""
        grant = self.everywhere or self.projects.get(project or "")
        return grant is not None and grant.role == "admin" and not self.why_read_only

    def narrowed_to(self, project: str) -> Access:
        """Return the access that this project's key would have, with this one's role."""
        grant = self.grant_for(f"{project}/")
        return replace(self, everywhere=None, projects={project: grant} if grant else {}, key_of=project)

    def check_change(self, job: str | None) -> None:
        if not self.may_change(job):
            raise Forbidden(self.why_read_only or "You may not change that.")

    def stored(self, name: str) -> str:
        """Add the project's prefix to a job's name, as a project's key gives it."""
        return f"{self.key_of}/{name}" if self.key_of else name

    def shown(self, name: str) -> str:
        """Remove the project's prefix from a job's name, for a project's key."""
        return name.removeprefix(f"{self.key_of}/") if self.key_of else name

    def reworded(self, text: str) -> str:
        """Rewrite a message for this reader: job names as they see them, and none from other projects."""
        text = text.replace(f"project:{self.key_of}:", "")
        if not self.everywhere:
            text = re.sub(r"(form a cycle), .*", r"\1", text)  # it may lead through other projects
        if not self.key_of:
            return text
        # A limit keeps its whole name.
        return re.sub(rf"(?<=[' ])(?<!limit '){re.escape(self.key_of)}/", "", text)


def operator(name: str) -> Access:
    return Access(name, everywhere=Grant("admin"))
