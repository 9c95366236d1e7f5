"""The API's routes. The handler and the OpenAPI document are both driven by this table."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel

from celery_tempus.admin import Admin, requests, views
from celery_tempus.model.project import Project

# Bodies that the admin validates itself: one job, or a whole jobs file.
RawBody = Literal["job", "jobs"]


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    answer: Callable[..., Any]  # given the admin, the path's parts, and `query` or `body` if it takes them
    response: Any
    query: type[BaseModel] | None
    body: type[BaseModel] | RawBody | None

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        # A job's name may hold slashes.
        return re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>.+)", self.path), re.DOTALL)


ROUTES: list[Route] = []


def route(
    line: str,
    response: Any,
    query: type[BaseModel] | None = None,
    body: type[BaseModel] | RawBody | None = None,
) -> Callable[[Any], None]:
    method, path = line.split()
    return lambda answer: ROUTES.append(Route(method, path, answer, response, query, body))


@route("GET /status", views.Status)
def get_status(admin: Admin) -> Any:
    """Judge the cluster."""
    return admin.overview.status()


@route("GET /preview", views.Preview, requests.PreviewQuery)
def preview_schedule(admin: Admin, query: requests.PreviewQuery) -> Any:
    """A schedule in words, and its next instants."""
    return admin.jobs.preview(query.parsed_schedule(), query.timezone, query.count)


@route("GET /jobs", views.Page[views.JobView], requests.JobsQuery)
def list_jobs(admin: Admin, query: requests.JobsQuery) -> Any:
    """List jobs by name."""
    return admin.jobs.page(**dict(query))


@route("POST /jobs", views.JobDetail, requests.SaveQuery, "job")
def save_job(admin: Admin, query: requests.SaveQuery, body: Any) -> Any:
    """Create a job, or replace the one of its name. A masked value keeps the stored one."""
    return admin.jobs.save(body, only_new=query.only_new)


@route("GET /jobs/{name}", views.JobDetail)
def get_job(admin: Admin, name: str) -> Any:
    """A job with its definition, its history and why it does or does not run."""
    return admin.jobs.show(name)


@route("POST /jobs/{name}/run", views.Started)
def run_job(admin: Admin, name: str) -> Any:
    """Run a job now."""
    return admin.jobs.run(name)


@route("POST /jobs/{name}/pause", views.Done, body=requests.Pause)
def pause_job(admin: Admin, name: str, body: requests.Pause) -> Any:
    """Stop a job's new instants until it is resumed."""
    return admin.jobs.pause(name, body.reason)


@route("POST /jobs/{name}/resume", views.Done)
def resume_job(admin: Admin, name: str) -> Any:
    """End a pause."""
    return admin.jobs.resume(name)


@route("POST /jobs/{name}/backfill", views.Started, body=requests.Backfill)
def backfill_job(admin: Admin, name: str, body: requests.Backfill) -> Any:
    """Run the past instants in a range that have had no run."""
    return admin.jobs.backfill(name, body.start, body.end)


@route("POST /jobs/{name}/delete", views.Done)
def delete_job(admin: Admin, name: str) -> Any:
    """Delete a job and cancel its waiting runs."""
    return admin.jobs.delete(name)


@route("POST /sync", views.Synced, requests.SyncQuery, "jobs")
def sync_jobs(admin: Admin, query: requests.SyncQuery, body: Any) -> Any:
    """Apply a jobs file. The status is 207 if some jobs were refused; the others are applied."""
    return admin.jobs.sync(body, **dict(query))


@route("POST /reload", views.Done)
def reload_jobs(admin: Admin) -> Any:
    """Have every beat read its declarations again."""
    return admin.jobs.reload()


@route("GET /runs", views.Page[views.RunView], requests.RunsQuery)
def list_runs(admin: Admin, query: requests.RunsQuery) -> Any:
    """List runs, newest first."""
    return admin.runs.page(**dict(query))


@route("GET /runs/{id}", views.RunDetail)
def get_run(admin: Admin, id: str) -> Any:
    """A run with its attempts, parent and children. The start of an id is enough."""
    return admin.runs.show(id)


@route("POST /runs/{id}/cancel", views.Done)
def cancel_run(admin: Admin, id: str) -> Any:
    """Cancel a waiting run, or ask a running one to stop."""
    return admin.runs.cancel(id)


@route("GET /dlq", views.Page[views.RunView], requests.DeadLettersQuery)
def list_dead_letters(admin: Admin, query: requests.DeadLettersQuery) -> Any:
    """List dead letters, newest first."""
    return admin.dlq.page(**dict(query))


@route("GET /dlq/groups", list[views.LetterGroup], requests.GroupsQuery)
def group_dead_letters(admin: Admin, query: requests.GroupsQuery) -> Any:
    """Count dead letters by job and error."""
    return admin.dlq.groups(query.job)


@route("POST /dlq/replay", views.Handled, body=requests.Replay)
def replay_dead_letters(admin: Admin, body: requests.Replay) -> Any:
    """Run dead letters again. Choose them in one of the four ways."""
    return admin.dlq.replay(admin.dlq.choose(body.ids, body.job, body.like, body.all), body.args, body.kwargs)


@route("POST /dlq/discard", views.Handled, body=requests.Choice)
def discard_dead_letters(admin: Admin, body: requests.Choice) -> Any:
    """Give dead letters up. Choose them in one of the four ways."""
    return admin.dlq.discard(admin.dlq.choose(**dict(body)))


@route("GET /projects", list[views.ProjectView])
def list_projects(admin: Admin) -> Any:
    """List your projects."""
    return admin.projects.listed()


@route("POST /projects", views.ProjectView, requests.SaveQuery, Project)
def save_project(admin: Admin, query: requests.SaveQuery, body: Project) -> Any:
    """Create a project or change its limits."""
    return admin.projects.save(body, only_new=query.only_new)


@route("POST /projects/{name}/delete", views.Done)
def delete_project(admin: Admin, name: str) -> Any:
    """Delete a project that has no jobs."""
    return admin.projects.delete(name)


@route("POST /projects/{name}/members", views.Done, body=views.Member)
def set_member(admin: Admin, name: str, body: views.Member) -> Any:
    """Give someone a role in a project."""
    return admin.projects.set_member(name, body)


@route("POST /projects/{name}/members/remove", views.Done, body=requests.Person)
def remove_member(admin: Admin, name: str, body: requests.Person) -> Any:
    """Take someone out of a project."""
    return admin.projects.remove_member(name, body.person)


@route("POST /keys", views.NewKey, body=requests.KeyRequest)
def create_key(admin: Admin, body: requests.KeyRequest) -> Any:
    """Make an API key, which is shown only this once."""
    return admin.projects.add_key(body.project)


@route("POST /keys/{id}/rotate", views.NewKey, body=requests.Rotation)
def rotate_key(admin: Admin, id: str, body: requests.Rotation) -> Any:
    """Replace a key with a new one."""
    return admin.projects.rotate_key(id, body.grace)


@route("POST /keys/{id}/revoke", views.Done)
def revoke_key(admin: Admin, id: str) -> Any:
    """End a key at once."""
    return admin.projects.revoke_key(id)
