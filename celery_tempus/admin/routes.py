"""The routes of the HTTP API. The server, `tempus --url` and the OpenAPI document all read this table.

To add an action, write its method on a service of `Admin`, and give it a line here.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, get_type_hints

from pydantic import BaseModel

from celery_tempus.admin import Admin, requests, views
from celery_tempus.errors import InvalidInput
from celery_tempus.model.fields import validated
from celery_tempus.model.limit import Allowance
from celery_tempus.model.project import Project
from celery_tempus.sources.files import job_files


@dataclass(frozen=True)
class Route:
    """Binds a method and a path to an action, which is a method of `Admin` such as `jobs.pause`.

    The action gets the fields of the path, the query and the body as keyword arguments. Its return
    annotation is the reply's model, and the first line of its docstring is the route's summary.
    """

    method: str
    path: str
    action: str
    operation_id: str
    query: type[BaseModel] = requests.Nothing
    body: type[BaseModel] | Literal["job", "jobs"] | None = None  # the action validates a job or a jobs file
    body_as: str | None = None  # the argument that takes the body whole, in place of its fields

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        # A job's name may hold slashes.
        return re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>.+)", self.path), re.DOTALL)

    @cached_property
    def function(self) -> Callable[..., Any]:
        service, name = self.action.split(".")
        return getattr(get_type_hints(Admin)[service], name)  # type: ignore[no-any-return]

    @cached_property
    def response(self) -> Any:
        return get_type_hints(self.function)["return"]

    def serve(
        self, admin: Admin, path: str, query: Mapping[str, Sequence[bytes]], body: bytes, content_type: str
    ) -> Any:
        """Validate a request whose path matches `pattern`, and return what the action returns."""
        if self.method == "POST" and admin.access.why_read_only:
            admin.access.check_change(None)
        match = self.pattern.fullmatch(path)
        assert match
        arguments = {**match.groupdict(), **dict(requests.parse_query(self.query, query))}
        if self.body:
            parsed = self._parse_body(body, content_type)
            arguments.update({self.body_as: parsed} if self.body_as else parsed)
        return attrgetter(self.action)(admin)(**arguments)

    def _parse_body(self, body: bytes, content_type: str) -> Any:
        if self.body == "jobs":
            format: Any = next((name for name in ("yaml", "toml") if name in content_type), "json")
            return requests.JobsFile(body, format, "The body")
        try:
            data = job_files.load(body.decode("utf-8-sig").strip() or "{}", "json")
        except ValueError as error:
            raise InvalidInput(f"The body is not JSON: {error}") from None
        return validated(self.body, data) if isinstance(self.body, type) else data


ROUTES = [
    Route("GET", "/status", "overview.status", "get_status"),
    Route("GET", "/preview", "jobs.preview", "preview_schedule", requests.PreviewQuery),
    Route("GET", "/jobs", "jobs.page", "list_jobs", requests.JobsQuery),
    Route("POST", "/jobs", "jobs.save", "save_job", requests.SaveQuery, "job", body_as="data"),
    Route("GET", "/jobs/{name}", "jobs.show", "get_job"),
    Route("POST", "/jobs/{name}/edit", "jobs.edit", "edit_job", requests.VersionQuery, requests.JobEdit),
    Route("POST", "/jobs/{name}/run", "jobs.run", "run_job", body=requests.Arguments),
    Route("POST", "/jobs/{name}/pause", "jobs.pause", "pause_job", body=requests.Pause),
    Route("POST", "/jobs/{name}/resume", "jobs.resume", "resume_job"),
    Route("POST", "/jobs/{name}/backfill", "jobs.backfill", "backfill_job", body=requests.Backfill),
    Route("POST", "/jobs/{name}/delete", "jobs.delete", "delete_job", requests.VersionQuery),
    Route("POST", "/sync", "jobs.sync", "sync_jobs", requests.SyncQuery, "jobs", body_as="file"),
    Route("POST", "/reload", "jobs.reload", "reload_jobs"),
    Route("GET", "/runs", "runs.page", "list_runs", requests.RunsQuery),
    Route("POST", "/runs", "runs.submit", "submit_runs", body=requests.OneShots),
    Route("GET", "/runs/unfinished", "runs.count_unfinished", "count_unfinished_runs", requests.RunFilter),
    Route("POST", "/runs/cancel", "runs.cancel_many", "cancel_runs", body=requests.Cancellation),
    Route("GET", "/runs/{id}/logs", "runs.logs", "get_run_log", requests.LogQuery),
    Route("GET", "/runs/{id}", "runs.show", "get_run"),
    Route("POST", "/runs/{id}/cancel", "runs.cancel", "cancel_run"),
    Route("GET", "/run-keys/{key}", "runs.show_key", "get_run_of_key"),
    Route("POST", "/run-keys/{key}/cancel", "runs.cancel_key", "cancel_run_of_key"),
    Route("GET", "/dlq", "dlq.page", "list_dead_letters", requests.DeadLettersQuery),
    Route("GET", "/dlq/groups", "dlq.groups", "group_dead_letters", requests.DeadLetterFilter),
    Route("GET", "/dlq/count", "dlq.count", "count_dead_letters", requests.DeadLetterFilter),
    Route("POST", "/dlq/replay", "dlq.replay", "replay_dead_letters", body=requests.Replay),
    Route("POST", "/dlq/discard", "dlq.discard", "discard_dead_letters", body=requests.Choice),
    Route("GET", "/actions", "actions.page", "list_actions", requests.ActionsQuery),
    Route("GET", "/limits", "limits.listed", "list_limits"),
    Route("POST", "/limits/{name}/set", "limits.set", "set_limit", requests.VersionQuery, Allowance),
    Route("POST", "/limits/{name}/reset", "limits.reset", "reset_limit", requests.VersionQuery),
    Route("GET", "/projects", "projects.listed", "list_projects"),
    Route(
        "POST", "/projects", "projects.save", "save_project", requests.SaveProjectQuery, Project, "project"
    ),
    Route("POST", "/projects/{name}/delete", "projects.delete", "delete_project"),
    Route(
        "POST",
        "/projects/{name}/members",
        "projects.set_member",
        "set_member",
        body=views.Member,
        body_as="member",
    ),
    Route(
        "POST",
        "/projects/{name}/members/remove",
        "projects.remove_member",
        "remove_member",
        body=requests.Person,
    ),
    Route("POST", "/keys", "projects.add_key", "create_key", body=requests.KeyRequest),
    Route("POST", "/keys/{id}/rotate", "projects.rotate_key", "rotate_key", body=requests.Rotation),
    Route("POST", "/keys/{id}/revoke", "projects.revoke_key", "revoke_key"),
]
