"""Projects and their members."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import func, select

from celery_tempus.db.project_filter import Within, confined
from celery_tempus.db.transaction import AuditEntry, Row, Tx
from celery_tempus.engine.limits import declaring
from celery_tempus.errors import Conflict, NotFound
from celery_tempus.model.access import Grant
from celery_tempus.model.limit import Allowance
from celery_tempus.model.project import Project
from celery_tempus.model.text import is_name, quantity

EVERYWHERE = "*"


def record_audit_entry(tx: Tx, project: str | None, action: str, detail: str | None = None) -> None:
    """Record an action under the prefix of the project's jobs, so that it is as private as they are."""
    tx.after_commit.audit_entries.append(
        AuditEntry(action, None if project in (None, EVERYWHERE) else f"{project}/", detail=detail)
    )


def find(tx: Tx, name: str, *, lock: bool = False) -> Project | None:
    c = tx.tables.projects.c
    query = select(c.settings_json).where(c.name == name)
    text = tx.scalar(query.with_for_update() if lock else query) if is_name(name) else None
    return Project.model_validate_json(text) if text else None


def listed(tx: Tx, within: Within) -> list[Project]:
    c = tx.tables.projects.c
    query = select(c.settings_json).order_by(c.name)
    return [
        Project.model_validate_json(text)
        for text in tx.column(query if within is None else query.where(c.name.in_(within)))
    ]


def any_exist(tx: Tx) -> bool:
    return tx.first(select(tx.tables.projects.c.name).limit(1)) is not None


def lock(tx: Tx, name: str) -> Project:
    """Read a project, and keep others from changing or deleting it. Raises NotFound."""
    if project := find(tx, name, lock=True):
        return project
    raise NotFound(f"There is no project named {name[:80]!r}.")


def replaced_by(tx: Tx, project: Project, only_new: bool, version: str | None) -> Project | None:
    """Return the stored project of the same name, locked. Raises Conflict unless it is the one expected."""
    name, old = project.name, find(tx, project.name, lock=True)
    if old and only_new:
        raise Conflict(f"There is already a project named {name!r}.")
    if version is not None and (old is None or old.version != version):
        raise Conflict(
            f"The project {name!r} has been {'changed' if old else 'deleted'} meanwhile. Nothing was saved."
        )
    return old


def save(tx: Tx, project: Project, only_new: bool, version: str | None = None) -> Project | None:
    """Store a project, and return the one that it replaces."""
    table, text = tx.tables.projects, project.model_dump_json(exclude_none=True)  # 0.1.0 knows no quota
    if old := replaced_by(tx, project, only_new, version):
        tx.execute(table.update().where(table.c.name == project.name).values(settings_json=text))
    else:
        tx.insert(table, [{"name": project.name, "settings_json": text}])
    declaring.of_project(tx, project.name, project.quota)
    record_audit_entry(tx, project.name, "project saved", _changes(old, project) if old else None)
    return old


def _changes(old: Project, new: Project) -> str | None:
    def shown(value: object) -> str:
        return (
            ", ".join(value) if isinstance(value, list) else "" if value is None else str(value)
        ) or "none"

    changed = (field for field, value in new if value != getattr(old, field))
    texts = (
        f"{field}: {shown(getattr(old, field))} \u2192 {shown(getattr(new, field))}" for field in changed
    )
    return "; ".join(texts) or None


def delete(tx: Tx, name: str) -> None:
    lock(tx, name)
    if number := tx.scalar(select(func.count()).where(confined(tx.tables.jobs.c.name, [name]))):
        raise Conflict(f"The project {name!r} still has {quantity(number, 'job')}. Delete its jobs first.")
    tx.execute(tx.tables.projects.delete().where(tx.tables.projects.c.name == name))
    for table in (tx.tables.members, tx.tables.api_keys):
        tx.execute(table.delete().where(table.c.project == name))
    declaring.of_project(tx, name, Allowance())
    record_audit_entry(tx, name, "project deleted")


def members(tx: Tx, project: str) -> Sequence[Row]:
    table = tx.tables.members
    return tx.all(select(table).where(table.c.project == project).order_by(table.c.person))


def administrators(tx: Tx) -> set[str]:
    return {row.person for row in members(tx, EVERYWHERE)}


def grants_of(tx: Tx, person: str) -> dict[str, Grant]:
    table = tx.tables.members
    return {
        row.project: Grant(row.role, row.sees_data)
        for row in tx.all(select(table).where(table.c.person == person))
    }


def set_member(tx: Tx, project: str, person: str, grant: Grant | None) -> bool:
    """Give a person a role, or remove them with None. Returns whether they were a member before."""
    if project != EVERYWHERE:
        lock(tx, project)  # or a role could outlive it, and count in a later project of its name
        if grant and not administrators(tx):
            raise Conflict(
                "A role would not count yet: until a global administrator is named, everyone who signs in "
                "may do everything. Name one first, with `tempus admins add NAME`."
            )
    table = tx.tables.members
    was_member = bool(
        tx.execute(table.delete().where(table.c.project == project, table.c.person == person)).rowcount
    )
    if grant:
        tx.insert(table, [{"project": project, "person": person, **grant._asdict()}])
        role = "global administrator" if project == EVERYWHERE else grant.role
        record_audit_entry(tx, project, "member set", f"{person}: {role}")
    elif was_member:
        record_audit_entry(tx, project, "member removed", person)
    return was_member
