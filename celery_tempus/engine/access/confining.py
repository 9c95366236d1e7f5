"""What a change of a project's rules does to the jobs that it already has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.access import projects
from celery_tempus.engine.jobs import changes, definitions, jobs
from celery_tempus.model.canvas import Part, map_steps, tasks_of
from celery_tempus.model.job import Job, UnreadableJob, as_job
from celery_tempus.model.project import Project

# A job that is "failing" is left as it is: its URL and variables are judged at each run.
Effect = Literal["adopted", "paused", "moved", "failing"]


def effects_on(row: Row, project: Project, old: Project | None) -> list[Effect]:
    """Tell what becomes of a job when `project` replaces `old`, or is new."""
    job = jobs.as_stored_job(row)
    found: list[Effect] = []
    if old is None:
        found.append("adopted")
    elif _withdrawn_tasks(job, project, old):
        has_own_pause = row.held_reason and not (jobs.is_held_by_failures(row) or jobs.held_until(row))
        if not has_own_pause:
            found.append("paused")
    # A paused job moves too, since it may be resumed once its task is allowed again.
    if old and project.queues != old.queues and _moves(job, project) and not isinstance(job, UnreadableJob):
        found.append("moved")
    if not project.allows_calls_of(job) and (old is None or old.allows_calls_of(job)):
        found.append("failing")
    return found


def apply(tx: Tx, name: str, old: Project | None, job_names: Sequence[str]) -> dict[str, list[Effect]]:
    """Hold these jobs to the project's rules as they are now, since another edit may have followed."""
    project = projects.lock(tx, name)
    done = {}
    for row in jobs.by_name(tx, job_names, lock=True).values():
        done[row.name] = effects_on(row, project, old)
        if old and "paused" in done[row.name]:
            task = min(_withdrawn_tasks(jobs.as_stored_job(row), project, old))
            changes.pause(tx, row.name, f"Its project may no longer run {task}.")
        if "moved" in done[row.name]:
            moved = as_job({**jobs.definition(row), **_moves(jobs.as_stored_job(row), project)})
            definitions.save(tx, [definitions.encode(moved, row.zone)])
    return done


def _withdrawn_tasks(job: Job, project: Project, old: Project) -> set[str]:
    return tasks_of(job) & {*old.tasks} - {*project.tasks}


def _moves(job: Job, project: Project) -> dict[str, object]:
    """Return the fields that must change for the job and its steps to use only the project's queues."""

    def confined_step(step: Part) -> Part:
        return {field: value for field, value in step.items() if field != "queue" or value in project.queues}

    fields = {
        "queue": job.queue if job.queue in project.queues else project.default_queue,
        "workflow": job.workflow and map_steps(job.workflow, confined_step),
    }
    return {field: value for field, value in fields.items() if value != getattr(job, field)}
