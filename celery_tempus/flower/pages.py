"""The pages, and what each reads from `Admin`. Pages only read: their forms post to the API."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import BaseModel

from celery_tempus.admin import Admin, api_examples, definition_lines, job_fields, openapi, requests
from celery_tempus.admin.dlq import MAX_GROUPS
from celery_tempus.admin.known_tasks import own_tasks
from celery_tempus.errors import Forbidden, InvalidInput, NotFound
from celery_tempus.flower import graph, job_form, workflow_graph
from celery_tempus.flower.executor import DatabaseExecutor
from celery_tempus.model.access import project_of
from celery_tempus.model.call import WORKFLOW_TASK
from celery_tempus.model.http_call import HTTP_TASK
from celery_tempus.model.limit import QUOTA

Content = dict[str, Any]

_CHART_WAIT = 0.04


class PageRequest(NamedTuple):
    """What a page's `read` function is given."""

    admin: Admin
    query: Any
    executor: DatabaseExecutor
    home: str


class Page(NamedTuple):
    """A template, its place in the menu, the function that reads its content, and its query's model."""

    template: str
    section: str
    read: Callable[..., Content]
    query: type[BaseModel] = requests.Nothing


def _overview(request: PageRequest) -> Content:
    admin, within = request.admin, request.admin.access.within
    audience = None if within is None else tuple(within)
    return {
        "status": admin.overview.status(),
        "bars": request.executor.cached(("outcomes", audience), admin.charts.outcomes, _CHART_WAIT),
        "timeline": request.executor.cached(("timeline", audience), admin.charts.timeline, _CHART_WAIT),
        "actions": admin.actions.page(limit=8).items,
    }


def _list(service: str) -> Callable[[PageRequest], Content]:
    return lambda request: {"page": getattr(request.admin, service).page(**dict(request.query))}


def _job(request: PageRequest, name: str) -> Content:
    try:
        job = request.admin.jobs.show(name)
    except NotFound:
        return {"template": "deleted_job", "job": request.admin.jobs.deleted(name)}
    boxes = {"chain": graph.lay_out(job.links), "box": (graph.WIDTH, graph.HEIGHT)}
    zone = request.executor.context.zone if job.problem else job.timezone  # a broken one may be no zone
    return {"job": job, "entries": definition_lines.entries, "zone": zone, **boxes}


def _form(request: PageRequest, name: str | None = None) -> Content:
    access = request.admin.access
    job = request.admin.jobs.show(name) if name else None
    if not (access.may_change(name) if name else access.may_change_some):
        raise Forbidden(access.why_read_only or "You may not change jobs.")
    if job and not job.definition:
        raise InvalidInput(f"Job {name!r} cannot be read, so it cannot be edited. {job.problem}")
    if access.everywhere:
        projects, tasks = [], own_tasks(request.executor.context.app)
    else:
        listed = [project.settings for project in request.admin.projects.listed()]
        own = [each for each in listed if access.may_change(f"{each.name}/")]
        projects = [each for each in own if project_of(name) in (None, each.name)]
        tasks = sorted({task for project in projects for task in project.tasks})
    return {
        "job": job,
        "projects": [project.name for project in projects],
        "tasks": tasks,
        "usual_kind": "http" if tasks == [HTTP_TASK] else "task",
        "sections": job_fields.sections,
        "text_of": job_form.text_of,
    }


def _preview(request: PageRequest) -> Content:
    try:
        return {"preview": request.admin.jobs.preview(**dict(request.query)), "problem": None}
    except InvalidInput as error:
        return {"preview": None, "problem": str(error)}


def _backfill(request: PageRequest, name: str) -> Content:
    jobs, query = request.admin.jobs, request.query
    try:
        counted = jobs.backfill(name, query.start, query.end, dry_run=True)
    except InvalidInput as error:
        return {"problem": str(error)}
    return {"counted": counted, "job_zone": jobs.show(name).timezone, "problem": None}


def _run(request: PageRequest, id: str) -> Content:
    runs = request.admin.runs
    run = runs.show(id)
    has_log = not run.data_hidden and run.task != WORKFLOW_TASK  # its steps have the logs
    log = runs.logs(run.id, request.query.attempt) if has_log else None
    pieces = workflow_graph.pieces(run.steps) if run.steps else ()
    return {"run": run, "log": log, "pieces": pieces, "zone": run.zone}


def _cancel(request: PageRequest) -> Content:
    filters = dict(request.query)
    found = request.admin.runs.count_unfinished(**filters)
    # The states go along, so that a run which was counted as waiting is not stopped once it has started.
    body = {"counted": found.counted, "state": filters["state"]}
    return {"verb": "cancel", "action": "runs/cancel", "found": found, "body": body, "scope": filters}


def _dead_letters(request: PageRequest) -> Content:
    dlq, query = request.admin.dlq, request.query
    filters = query.model_dump(include={*requests.DeadLetterFilter.model_fields}, exclude_none=True)
    groups = dlq.groups(**filters)
    grouped = sum(group.number for group in groups)
    total = dlq.total(**filters) if len(groups) == MAX_GROUPS else grouped
    listed = {"groups": groups, "has_more_groups": total > grouped, "page": dlq.page(**dict(query))}
    return {**listed, "total": total, "filters": filters}


def _replay_or_discard(request: PageRequest, verb: str) -> Content:
    dlq, filters = request.admin.dlq, dict(request.query)
    found, scope = dlq.count(**filters), {**filters}
    for group in dlq.groups(like=filters["like"]) if filters["like"] else ():
        scope.update(job=group.name, error=group.error_type or "\u2013", place=group.place)
    body = {"counted": found.counted}
    return {"verb": verb, "action": f"dlq/{verb}", "found": found, "body": body, "scope": scope}


def _projects(request: PageRequest) -> Content:
    projects, limits = request.admin.projects, request.admin.limits.listed()
    quotas = {limit.name.removeprefix(QUOTA): limit for limit in limits if limit.name.startswith(QUOTA)}
    return {"projects": projects.listed(), "quotas": quotas, "roles_count": projects.roles_count()}


def _docs(request: PageRequest) -> Content:
    return {
        "api": openapi.document(f"{request.home}/api/v1"),
        "type_of": openapi.type_of,
        "as_curl": api_examples.as_curl,
    }


# By their pattern under /tempus/.
PAGES = {
    "": Page("overview", "overview", _overview),
    "jobs": Page("jobs", "jobs", _list("jobs"), requests.JobsQuery),
    "jobs/(.+)": Page("job", "jobs", _job),
    "new": Page("form", "jobs", _form),
    "edit/(.+)": Page("form", "jobs", _form),
    "preview": Page("preview", "jobs", _preview, requests.PreviewQuery),
    "backfill/(.+)": Page("backfill", "jobs", _backfill, requests.Backfill),
    "runs": Page("runs", "runs", _list("runs"), requests.RunsQuery),
    "runs/(.+)": Page("run", "runs", _run, requests.LogQuery),
    "cancel": Page("bulk", "runs", _cancel, requests.RunFilter),
    "dlq": Page("dlq", "dlq", _dead_letters, requests.DeadLettersQuery),
    "dlq/(replay|discard)": Page("bulk", "dlq", _replay_or_discard, requests.DeadLetterFilter),
    "actions": Page("actions", "actions", _list("actions"), requests.ActionsQuery),
    "limits": Page("limits", "limits", lambda request: {"limits": request.admin.limits.listed()}),
    "projects": Page("projects", "projects", _projects),
    "docs": Page("docs", "docs", _docs),
}
