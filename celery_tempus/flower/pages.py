"""What each page asks of the desk. Pages only read: their forms post to the API."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import BaseModel

from celery_tempus.admin import Admin, openapi, requests
from celery_tempus.errors import Forbidden, InvalidInput
from celery_tempus.flower import graph
from celery_tempus.flower.backstage import DatabaseExecutor
from celery_tempus.model.http_call import HTTP_TASK

Content = dict[str, Any]

_CHART_PATIENCE = 0.04


class Visit(NamedTuple):
    desk: Admin
    query: Any
    backstage: DatabaseExecutor
    home: str


class Page(NamedTuple):
    template: str
    section: str
    read: Callable[..., Content]
    query: type[BaseModel] = requests.Nothing


def _overview(visit: Visit) -> Content:
    desk, within = visit.desk, visit.desk.access.within
    audience = None if within is None else tuple(within)
    return {
        "status": desk.overview.status(),
        "bars": visit.backstage.lately(("outcomes", audience), desk.charts.outcomes, _CHART_PATIENCE),
        "timeline": visit.backstage.lately(("timeline", audience), desk.charts.timeline, _CHART_PATIENCE),
        "actions": desk.overview.actions()[:8],
    }


def _jobs(visit: Visit) -> Content:
    return {"page": visit.desk.jobs.page(**dict(visit.query))}


def _job(visit: Visit, name: str) -> Content:
    job = visit.desk.jobs.show(name)
    return {"job": job, "chain": graph.lay_out(job.links), "box": (graph.WIDTH, graph.HEIGHT)}


def _form(visit: Visit, name: str | None = None) -> Content:
    access = visit.desk.access
    job = visit.desk.jobs.show(name) if name else None
    if not (access.may_change(name) if name else access.may_change_some):
        raise Forbidden(access.why_read_only or "You may not change jobs.")
    if job and not job.definition:
        raise InvalidInput(f"Job {name!r} cannot be read, so it cannot be edited. {job.problem}")
    if access.everywhere:
        tasks = {
            task for task in visit.backstage.context.app.tasks if not task.startswith(("celery.", "tempus."))
        }
    else:
        tasks = {task for project in visit.desk.projects.listed() for task in project.settings.tasks}
    return {"job": job, "tasks": sorted(tasks), "http_task": HTTP_TASK}


def _preview(visit: Visit) -> Content:
    try:
        return {
            "preview": visit.desk.jobs.preview(visit.query.parsed_schedule(), visit.query.timezone, 3),
            "problem": None,
        }
    except InvalidInput as error:
        return {"preview": None, "problem": " ".join(error.fields.values()) or str(error)}


def _runs(visit: Visit) -> Content:
    return {"page": visit.desk.runs.page(**dict(visit.query))}


def _run(visit: Visit, id: str) -> Content:
    return {"run": visit.desk.runs.show(id)}


def _dead_letters(visit: Visit) -> Content:
    dlq, query = visit.desk.dlq, visit.query
    groups = [] if query.like else dlq.groups(query.job)
    return {"groups": groups, "page": dlq.page(**dict(query)), "total": dlq.count(query.job, query.like)}


def _projects(visit: Visit) -> Content:
    return {"projects": visit.desk.projects.listed()}


def _docs(visit: Visit) -> Content:
    return {"api": openapi.document(f"{visit.home}/api/v1"), "type_of": openapi.type_of}


# By their pattern under /tempus/.
PAGES = {
    "": Page("overview", "overview", _overview),
    "jobs": Page("jobs", "jobs", _jobs, requests.JobsQuery),
    "jobs/(.+)": Page("job", "jobs", _job),
    "new": Page("form", "jobs", _form),
    "edit/(.+)": Page("form", "jobs", _form),
    "preview": Page("preview", "jobs", _preview, requests.PreviewQuery),
    "runs": Page("runs", "runs", _runs, requests.RunsQuery),
    "runs/(.+)": Page("run", "runs", _run),
    "dlq": Page("dlq", "dlq", _dead_letters, requests.LettersQuery),
    "projects": Page("projects", "projects", _projects),
    "docs": Page("docs", "docs", _docs),
}
