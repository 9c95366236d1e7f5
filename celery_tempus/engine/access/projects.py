"""Projects and their members."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import func, select

from celery_tempus.db.project_filter import Within, confined
from celery_tempus.db.transaction import AuditEntry, Row, Tx
from celery_tempus.engine.jobs import changes, definitions, jobs
from celery_tempus.engine.limits import declaring
from celery_tempus.errors import Conflict
from celery_tempus.model.access import Grant
from celery_tempus.model.canvas import Part, map_steps, tasks_of
from celery_tempus.model.job import Job, UnreadableJob, as_job
from celery_tempus.model.limit import Allowance
from celery_tempus.model.project import Project
from celery_tempus.model.text import is_name

EVERYWHERE = "*"


def record_audit_entry(tx: Tx, project: str | None, action: str, detail: str | None = None) -> None:
    """Record an action under the prefix of the project's jobs, so that it is as private as they are."""
    tx.after_commit.audit_entries.append(
        AuditEntry(action, None if project in (None, EVERYWHERE) else f"{project}/", detail=detail)
    )


def find(tx: Tx, name: str) -> Project | None:
    return next(iter(listed(tx, [name])), None) if is_name(name) else None


def listed(tx: Tx, within: Within) -> list[Project]:
    c = tx.tables.projects.c
    query = select(c.settings_json).order_by(c.name)
    return [
        Project.model_validate_json(text)
        for text in tx.column(query if within is None else query.where(c.name.in_(within)))
    ]


def any_exist(tx: Tx) -> bool:
    return tx.first(select(tx.tables.projects.c.name).limit(1)) is not None


def save(tx: Tx, project: Project, only_new: bool) -> None:
    table, text = tx.tables.projects, project.model_dump_json(exclude_none=True)  # 0.1.0 knows no quota
    if not tx.execute(table.update().where(table.c.name == project.name).values(settings_json=text)).rowcount:
        tx.insert(table, [{"name": project.name, "settings_json": text}])
    elif only_new:
        raise Conflict(f"There is already a project named {project.name!r}.")
    declaring.of_project(tx, project.name, project.quota)
    record_audit_entry(tx, project.name, "project saved")


def _moves(job: Job, project: Project) -> dict[str, object]:
    """Return the fields that must change for the job and its steps to use only the project's queues."""

    def confined_step(step: Part) -> Part:
        return {field: value for field, value in step.items() if field != "queue" or value in project.queues}

    fields = {
        "queue": job.queue if job.queue in project.queues else project.default_queue,
        "workflow": job.workflow and map_steps(job.workflow, confined_step),
    }
    return {field: value for field, value in fields.items() if value != getattr(job, field)}


def confine_jobs(tx: Tx, project: Project, old: Project, names: Sequence[str]) -> Counter[str]:
    """Hold stored jobs to changed limits. Their URLs and variables are judged at each run anyway."""
    done: Counter[str] = Counter()
    for row in jobs.by_name(tx, names, lock=True).values():
        job = jobs.as_stored_job(row)
        moves = _moves(job, project) if project.queues != old.queues else {}
        if dropped := sorted(tasks_of(job) & {*old.tasks} - {*project.tasks}):
            if not row.held_reason or jobs.is_held_by_failures(row) or jobs.held_until(row):
                changes.pause(tx, job.name, f"Its project may no longer run {dropped[0]}.")
                done["paused"] += 1
        elif moves and not isinstance(job, UnreadableJob):
            moved = as_job({**jobs.definition(row), **moves})
            definitions.save(tx, [definitions.encode(moved, row.zone)])
            done["moved"] += 1
    return done


def delete(tx: Tx, name: str) -> None:
    if number := tx.scalar(select(func.count()).where(confined(tx.tables.jobs.c.name, [name]))):
        raise Conflict(f"The project {name!r} still has {number:,} jobs. Delete them first.")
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
    table = tx.tables.members
    was_member = bool(
        tx.execute(table.delete().where(table.c.project == project, table.c.person == person)).rowcount
    )
    if grant:
        tx.insert(table, [{"project": project, "person": person, **grant._asdict()}])
        record_audit_entry(tx, project, "member set", f"{person}: {grant.role}")
    elif was_member:
        record_audit_entry(tx, project, "member removed", person)
    return was_member
