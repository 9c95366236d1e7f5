"""The admin's runs and dead letters."""

from __future__ import annotations

from typing import Any, ClassVar

from django.contrib import messages
from django.contrib.admin.models import CHANGE
from django.contrib.admin.utils import unquote
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from celery_tempus.admin import Admin
from celery_tempus.admin.requests import DeadLettersQuery, RunsQuery
from celery_tempus.admin.views import Handled
from celery_tempus.django.admin.base import Action, Section
from celery_tempus.errors import Conflict, NotFound
from celery_tempus.model.run import STATES, UNFINISHED


class RunAdmin(Section):
    offered: ClassVar = {"cancel": Action("Cancel", "change")}

    def apply(self, service: Admin, action: str, key: str) -> str:
        return service.runs.cancel(key).message

    def changelist_view(self, request: HttpRequest) -> HttpResponse:
        self.require(request, "view")
        if request.method == "POST":
            return self.act(request)
        found = self.service(request).runs.page(**dict(self.query(request, RunsQuery)))
        following = self.next_page(request, found.next)
        return self.page(request, "runs", "Runs", runs=found.items, next_page=following, states=STATES)

    def change_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        self.require(request, "view")
        if request.method == "POST":
            return self.act(request, [unquote(object_id)])
        service = self.service(request)
        run = service.runs.show(unquote(object_id))
        shown: dict[str, Any] = {
            "run": run,
            "log": service.runs.logs(run.id),
            "may_act": run.state in UNFINISHED,
        }
        return self.page(request, "run", f"Run {run.id}", **shown)


class DeadLetterAdmin(Section):
    offered: ClassVar = {"replay": Action("Replay", "change"), "discard": Action("Discard", "delete")}

    def apply(self, service: Admin, action: str, key: str) -> str:
        handled: Handled = getattr(service.dlq, action)([key])
        for why in handled.refused.values():
            raise Conflict(why)
        ((letter, replay),) = handled.done.items()
        return (
            f"Run {letter} is replayed as {replay}." if action == "replay" else f"Run {letter} is discarded."
        )

    def changelist_view(self, request: HttpRequest) -> HttpResponse:
        self.require(request, "view")
        if request.method == "POST":
            return self._act_on_group(request) if "like" in request.POST else self.act(request)
        service, query = self.service(request), self.query(request, DeadLettersQuery)
        found = service.dlq.page(**dict(query))
        return self.page(
            request,
            "dead_letters",
            "Dead letters",
            runs=found.items,
            next_page=self.next_page(request, found.next),
            groups=[]
            if query.after or query.like
            else service.dlq.groups(job=query.job, search=query.search),
        )

    def _act_on_group(self, request: HttpRequest) -> HttpResponse:
        """Ask about all the dead letters of a group, and then replay or discard those that were counted."""
        action, like = request.POST.get("action"), request.POST["like"]
        if action not in self.offered:
            return self.act(request)
        self.require(request, self.offered[action].permission)
        dlq, label = self.service(request).dlq, self.offered[action].label
        if "counted" not in request.POST:
            filters = {"like": like, "search": self.query(request, DeadLettersQuery).search}
            shown: dict[str, Any] = {"found": dlq.count(**filters), "groups": dlq.groups(**filters)}
            return self.page(request, "confirm_group", "Are you sure?", action=action, label=label, **shown)
        handled: Handled = getattr(dlq, action)(counted=request.POST["counted"])
        done = f"Dead letters {action}ed: {len(handled.done):,}."
        self.record(request, like, CHANGE, done)
        self.message_user(request, done)
        self.report(request, [*handled.refused.values()], messages.ERROR)
        return HttpResponseRedirect(self.url("changelist"))

    def change_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        self.require(request, "view")
        if request.method == "POST":
            self.act(request, [unquote(object_id)])
            return HttpResponseRedirect(self.url("changelist"))
        service = self.service(request)
        run = service.runs.show(unquote(object_id))
        if not run.is_dead_letter:  # other runs need the permission to view runs
            raise NotFound(f"Run {run.id} is not a dead letter, or has been handled.")
        return self.page(
            request, "run", f"Dead letter {run.id}", run=run, log=service.runs.logs(run.id), may_act=True
        )
