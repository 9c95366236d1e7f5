"""A project: a team's share of the store, and the limits on its jobs."""

from __future__ import annotations

import ipaddress
import re
import unicodedata
from datetime import timedelta
from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator, Field

from celery_tempus.model.access import project_of
from celery_tempus.model.canvas import Part, limits_of, map_steps, steps_of
from celery_tempus.model.fields import Model, Name, explain
from celery_tempus.model.http_call import HTTP_TASK, HttpCall, Variable, check_absolute
from celery_tempus.model.job import Job
from celery_tempus.model.limit import Allowance, Concurrency, RateText
from celery_tempus.model.text import digest, is_name
from celery_tempus.schedules import Every

_SHORTEST_INTERVAL = timedelta(seconds=1)
_MOST_ENCODINGS = 5
# These carry an IPv4 address in their last four bytes.
_EMBEDDING = [
    ipaddress.ip_network(text) for text in ("::ffff:0:0/96", "::/96", "64:ff9b::/96", "::ffff:0:0:0/96")
]


def _base_url(url: str) -> str:
    if "?" in url or "#" in url:
        raise ValueError("may hold no query or fragment")
    return check_absolute(url).rstrip("/")


class Project(Model):
    name: str = Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,49}$")
    base_url: Annotated[str, Field(max_length=2000), AfterValidator(_base_url)] | None = Field(
        default=None, description="With one, its HTTP jobs give only a path."
    )
    tasks: list[Name] = Field(default=[HTTP_TASK], description="The tasks that its jobs may run.")
    queues: list[Name] = Field(
        default=[], description="The queues that they may name; the first is their default."
    )
    env: list[Variable] = Field(default=[], description="The workers' variables that their headers may read.")
    networks: list[Annotated[str, AfterValidator(lambda text: str(ipaddress.ip_network(text)))]] = Field(
        default=[], description="Private addresses that they may call, such as 10.1.0.0/16."
    )

    concurrency: Concurrency | None = Field(default=None, description="The most runs of its jobs at once.")
    rate: RateText | None = Field(default=None, description="The most starts in any window, such as 10/m.")

    @property
    def version(self) -> str:
        """Text that changes whenever the settings do, whichever release has changed them."""
        return digest(self.model_dump_json(exclude_none=True))

    @property
    def job_rules(self) -> tuple[object, ...]:
        """The settings that a stored job can break."""
        return self.base_url, self.tasks, self.queues, self.env

    @property
    def quota(self) -> Allowance:
        return Allowance(concurrency=self.concurrency, rate=self.rate)

    @property
    def default_queue(self) -> str | None:
        return self.queues[0] if self.queues else None

    def admit(self, job: Job) -> Job:
        """Check a job against the project's limits, and return it as it is stored. Raises ValueError."""
        if not is_name(job.name.removeprefix(f"{self.name}/")):
            raise ValueError("name: within its project it is empty, only dots, or starts with a blank")
        self._check_task_and_route(None if job.workflow else job.task, job.queue, job.options)
        if any(project_of(limit.name) != self.name for limit in limits_of(job)):
            raise ValueError(f"limits: a project's job names only limits such as `{self.name}/api`")
        if any(isinstance(each, Every) and each.interval < _SHORTEST_INTERVAL for each in job.schedule):
            raise ValueError("schedule: a project's job runs once a second at most")
        changes: dict[str, object] = {"project": self.name}
        if self.queues and job.queue is None:
            changes["queue"] = self.default_queue
        if job.task == HTTP_TASK:
            changes["kwargs"] = self.admit_call(job.kwargs)
        if job.workflow:
            try:
                changes["workflow"] = map_steps(job.workflow, self._admit_step)
            except ValueError as error:
                raise ValueError(f"workflow: {error}") from None
        admitted: Job = job.model_copy(update=changes)
        return admitted

    def _admit_step(self, step: Part) -> Part:
        self._check_task_and_route(step["task"], step.get("queue"), step.get("options"))
        return {**step, "kwargs": self.admit_call(step["kwargs"])} if step["task"] == HTTP_TASK else step

    def _check_task_and_route(self, task: str | None, queue: str | None, options: object) -> None:
        if task and task not in self.tasks:
            raise ValueError(f"task: the project may run only {', '.join(self.tasks) or 'no task'}")
        if queue is not None and queue not in self.queues:
            raise ValueError(f"queue: the project may use only {', '.join(self.queues) or 'the default one'}")
        if options:
            raise ValueError(
                "options: they could reroute a message or chain any task, so a project's job has none"
            )

    def admit_call(self, kwargs: dict[str, object]) -> dict[str, object]:
        try:
            self.url_of(HttpCall.model_validate(kwargs))
        except ValueError as error:
            raise ValueError(f"http: {explain(error)}") from None
        return {**kwargs, "project": self.name}

    def allows_calls_of(self, job: Job) -> bool:
        """Whether the job's HTTP calls, if it makes any, have a URL and variables that are allowed."""
        calls = [job.kwargs] if job.task == HTTP_TASK else []
        if job.workflow:
            calls += [step["kwargs"] for _, step, _ in steps_of(job.workflow) if step["task"] == HTTP_TASK]
        try:
            for call in calls:
                self.admit_call(call)
        except ValueError:
            return False
        return True

    def url_of(self, call: HttpCall) -> str:
        """Where the call goes. Raises ValueError if the project may not make it."""
        for variable in call.variables:
            if variable not in self.env:
                raise ValueError(f"headers: the project may not read the variable {variable}")
        if self.base_url is None:
            if call.url.startswith("/"):
                raise ValueError("url: the project has no base URL, so give the whole URL")
            return call.url
        if not _stays_below(call.url):
            raise ValueError(
                "url: give only a path under the project's base URL, without //, .. or a backslash"
            )
        return self.base_url + call.url

    def may_connect(self, address: str) -> bool:
        """Whether the project's HTTP jobs may connect to this IP address."""
        if self.base_url is not None:
            return True  # the operator chose the host
        ip = ipaddress.ip_address(address.partition("%")[0])
        if any(ip in ipaddress.ip_network(network) for network in self.networks):
            return True
        if isinstance(ip, ipaddress.IPv6Address):
            if any(ip in network for network in _EMBEDDING):
                return self.may_connect(str(ipaddress.IPv4Address(ip.packed[-4:])))
            if ip.sixtofour or ip.teredo or ip.is_site_local:
                return False
        return ip.is_global and not (ip.is_multicast or ip.is_reserved)


def _stays_below(url: str) -> bool:
    """Whether a path stays under the base URL, however many times a server or a proxy decodes it."""
    path = url.partition("?")[0]
    for _ in range(_MOST_ENCODINGS):
        climbs = any(
            segment.partition(";")[0].strip().startswith("..") for segment in re.split(r"[/?#]", path)
        )
        if (
            climbs
            or not path.startswith("/")
            or path.startswith("//")
            or "\\" in path
            or not path.isprintable()
        ):
            return False
        try:
            decoded = unicodedata.normalize("NFKC", unquote(path, errors="strict"))
        except UnicodeDecodeError:
            return False
        if decoded == path:
            return re.search(r"%u[0-9a-f]{4}", path, re.I) is None
        path = decoded
    return False
