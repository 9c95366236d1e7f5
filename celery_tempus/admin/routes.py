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

# Bodies that the desk validates itself: one job, or a whole jobs file.
RawBody = Literal["job", "jobs"]


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    answer: Callable[..., Any]  # given the desk, the path's parts, and `query` or `body` if it takes them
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
def get_status(desk: Admin) -> Any:
    """Judge the cluster."""
    return desk.overview.status()


@route("GET /preview", views.Preview, requests.PreviewQuery)
def preview_schedule(desk: Admin, query: requests.PreviewQuery) -> Any:
    """A schedule in words, and its next instants."""
    return desk.jobs.preview(query.parsed_schedule(), query.timezone, query.count)


@route("GET /jobs", views.Page[views.JobView], requests.JobsQuery)
def list_jobs(desk: Admin, query: requests.JobsQuery) -> Any:
    """List jobs by name."""
    return desk.jobs.page(**dict(query))


@route("POST /jobs", views.JobDetail, requests.SaveQuery, "job")
def save_job(desk: Admin, query: requests.SaveQuery, body: Any) -> Any:
    """Create a job, or replace the one of its name. A masked value keeps the stored one."""
    return desk.jobs.save(body, only_new=query.only_new)


@route("GET /jobs/{name}", views.JobDetail)
def get_job(desk: Admin, name: str) -> Any:
    """A job with its definition, its history and why it does or does not run."""
    return desk.jobs.show(name)


@route("POST /jobs/{name}/run", views.Started)
def run_job(desk: Admin, name: str) -> Any:
    """Run a job now."""
    return desk.jobs.run(name)


@route("POST /jobs/{name}/pause", views.Done, body=requests.Pause)
def pause_job(desk: Admin, name: str, body: requests.Pause) -> Any:
    """Stop a job's new instants until it is resumed."""
    return desk.jobs.pause(name, body.reason)


@route("POST /jobs/{name}/resume", views.Done)
def resume_job(desk: Admin, name: str) -> Any:
    """End a pause."""
    return desk.jobs.resume(name)


@route("POST /jobs/{name}/backfill", views.Started, body=requests.Backfill)
def backfill_job(desk: Admin, name: str, body: requests.Backfill) -> Any:
    """Run the past instants in a range that have had no run."""
    return desk.jobs.backfill(name, body.start, body.end)


@route("POST /jobs/{name}/delete", views.Done)
def delete_job(desk: Admin, name: str) -> Any:
    """Delete a job and cancel its waiting runs."""
    return desk.jobs.delete(name)


@route("POST /sync", views.Synced, requests.SyncQuery, "jobs")
def sync_jobs(desk: Admin, query: requests.SyncQuery, body: Any) -> Any:
    """Apply a jobs file. The status is 207 if some jobs were refused; the others are applied."""
    return desk.jobs.sync(body, **dict(query))


@route("POST /reload", views.Done)
def reload_jobs(desk: Admin) -> Any:
    """Have every beat read its declarations again."""
    return desk.jobs.reload()


@route("GET /runs", views.Page[views.RunView], requests.RunsQuery)
def list_runs(desk: Admin, query: requests.RunsQuery) -> Any:
    """List runs, newest first."""
    return desk.runs.page(**dict(query))


@route("GET /runs/{id}", views.RunDetail)
def get_run(desk: Admin, id: str) -> Any:
    """A run with its attempts, parent and children. The start of an id is enough."""
    return desk.runs.show(id)


@route("POST /runs/{id}/cancel", views.Done)
def cancel_run(desk: Admin, id: str) -> Any:
    """Cancel a waiting run, or ask a running one to stop."""
    return desk.runs.cancel(id)


@route("GET /dlq", views.Page[views.RunView], requests.LettersQuery)
def list_dead_letters(desk: Admin, query: requests.LettersQuery) -> Any:
    """List dead letters, newest first."""
    return desk.dlq.page(**dict(query))


@route("GET /dlq/groups", list[views.LetterGroup], requests.GroupsQuery)
def group_dead_letters(desk: Admin, query: requests.GroupsQuery) -> Any:
    """Count dead letters by job and error."""
    return desk.dlq.groups(query.job)


@route("POST /dlq/replay", views.Handled, body=requests.Replay)
def replay_dead_letters(desk: Admin, body: requests.Replay) -> Any:
    """Run dead letters again. Choose them in one of the four ways."""
    return desk.dlq.replay(desk.dlq.choose(body.ids, body.job, body.like, body.all), body.args, body.kwargs)


@route("POST /dlq/discard", views.Handled, body=requests.Choice)
def discard_dead_letters(desk: Admin, body: requests.Choice) -> Any:
    """Give dead letters up. Choose them in one of the four ways."""
    return desk.dlq.discard(desk.dlq.choose(**dict(body)))


@route("GET /projects", list[views.ProjectView])
def list_projects(desk: Admin) -> Any:
    """List your projects."""
    return desk.projects.listed()


@route("POST /projects", views.ProjectView, requests.SaveQuery, Project)
def save_project(desk: Admin, query: requests.SaveQuery, body: Project) -> Any:
    """Create a project or change its limits."""
    return desk.projects.save(body, only_new=query.only_new)


@route("POST /projects/{name}/delete", views.Done)
def delete_project(desk: Admin, name: str) -> Any:
    """Delete a project that has no jobs."""
    return desk.projects.delete(name)


@route("POST /projects/{name}/members", views.Done, body=views.Member)
def set_member(desk: Admin, name: str, body: views.Member) -> Any:
    """Give someone a role in a project."""
    return desk.projects.set_member(name, body)


@route("POST /projects/{name}/members/remove", views.Done, body=requests.Person)
def remove_member(desk: Admin, name: str, body: requests.Person) -> Any:
    """Take someone out of a project."""
    return desk.projects.remove_member(name, body.person)


@route("POST /keys", views.NewKey, body=requests.KeyRequest)
def create_key(desk: Admin, body: requests.KeyRequest) -> Any:
    """Make an API key, which is shown only this once."""
    return desk.projects.add_key(body.project)


@route("POST /keys/{id}/rotate", views.NewKey, body=requests.Rotation)
def rotate_key(desk: Admin, id: str, body: requests.Rotation) -> Any:
    """Replace a key with a new one."""
    return desk.projects.rotate_key(id, body.grace)


@route("POST /keys/{id}/revoke", views.Done)
def revoke_key(desk: Admin, id: str) -> Any:
    """End a key at once."""
    return desk.projects.revoke_key(id)
