"""The admin's jobs."""

from __future__ import annotations

from typing import Any, ClassVar, get_args
from urllib.parse import urlencode

from django.contrib import messages
from django.contrib.admin.models import ADDITION, CHANGE, DELETION
from django.contrib.admin.utils import unquote
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import NoReverseMatch, reverse

from celery_tempus.admin import Admin
from celery_tempus.admin.requests import JobsQuery
from celery_tempus.admin.views import JobDetail
from celery_tempus.django.admin.base import Action, Section
from celery_tempus.django.admin.job_form import JobForm
from celery_tempus.django.loading import known_tasks
from celery_tempus.errors import Conflict, InvalidInput, NotFound
from celery_tempus.model.job import PERIODIC_TASKS
from celery_tempus.queries.job_search import JobStatus
from celery_tempus.sources import schedule_text

_MOST_PROBLEMS = 20
_AFTER_CONFLICT = "What changed is listed below. Open the job anew, and make your change again."
_BOUNDS = ("starts_at", "ends_at", "max_runs")


class JobAdmin(Section):
    offered: ClassVar = {
        "run": Action("Run now", "change"),
        "pause": Action("Pause", "change"),
        "resume": Action("Resume", "change"),
    }

    def get_urls(self) -> list[Any]:
        return [
            self.route("add/", self.add_view, "add"),
            self.route("preview/", self.preview_view, "preview"),
            self.route("<path:object_id>/delete/", self.delete_view, "delete"),
            *super().get_urls(),
        ]

    def apply(self, service: Admin, action: str, key: str) -> str:
        if action == "run":
            return f"Job {key!r} runs now, as {service.jobs.run(key).ids[0]}."
        if action == "pause":
            return service.jobs.pause(key, f"By {service.access.actor}, in the admin.").message
        return service.jobs.resume(key).message

    def changelist_view(self, request: HttpRequest) -> HttpResponse:
        self.require(request, "view")
        if request.method == "POST":
            return self.act(request)
        service, query = self.service(request), self.query(request, JobsQuery)
        search = request.GET.get("q", "").strip()[:200]
        found, problems = (
            service.jobs.page(search, query.state, query.after, query.limit),
            service.overview.status().problems,
        )
        return self.page(
            request,
            "jobs",
            "Jobs",
            jobs=found.items,
            next_page=self.next_page(request, found.next),
            states=get_args(JobStatus),
            problems=problems[:_MOST_PROBLEMS],
            more_problems=max(len(problems) - _MOST_PROBLEMS, 0),
            may_add=self.has_add_permission(request),
        )

    def add_view(self, request: HttpRequest) -> HttpResponse:
        self.require(request, "add")
        return self._edit(request, None)

    def change_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        self.require(request, "view")
        if "action" in request.POST:
            return self.act(request, [unquote(object_id)])
        if request.method == "POST":
            self.require(request, "change")
        jobs, name = self.service(request, self.has_change_permission(request)).jobs, unquote(object_id)
        if self.has_change_permission(request):
            known_tasks()  # so that the job's warnings know them
        try:
            job = jobs.show(name)
        except NotFound:
            if request.method != "POST":
                return self.page(request, "deleted_job", name, job=jobs.deleted(name))
            form = JobForm(request.POST.copy(), None)
            form.data["name"] = name
            form.add_error(None, f"Job {name!r} has been deleted. What you typed is below, to be copied.")
            return self.page(request, "job", name, status=409, form=form)
        return self._edit(request, job)

    def _edit(self, request: HttpRequest, job: JobDetail | None) -> HttpResponse:
        may_edit = job is None or self.has_change_permission(request)
        tasks = known_tasks() if may_edit else []  # once they are loaded, arguments are checked against them
        form = JobForm(request.POST if request.method == "POST" else None, job)
        if form.is_valid():
            try:
                saved = self.service(request).jobs.save(
                    form.definition(), only_new=job is None, version=form.cleaned_data["version"] or None
                )
            except InvalidInput as error:
                form.add_refusal(error)
            except Conflict as error:
                form.add_error(None if job else "name", f"{error} {_AFTER_CONFLICT}" if job else str(error))
            else:
                return self._saved(request, saved, is_new=job is None)
        for field in form.fields.values() if not may_edit else ():
            field.disabled = True
        return self.page(
            request,
            "job",
            job.name if job else "Add job",
            job=job,
            form=form,
            tasks=tasks,
            may_edit=may_edit,
            may_delete=self.has_delete_permission(request),
            periodic_task_url=job and self._periodic_task_url(job),
        )

    def _saved(self, request: HttpRequest, job: JobDetail, is_new: bool) -> HttpResponse:
        self.record(request, job.name, ADDITION if is_new else CHANGE, "Saved")
        self.message_user(request, f"Job {job.name!r} is saved. {job.schedule_in_words}.")
        may_view = self.has_view_permission(request)
        self.report(request, [] if may_view else job.warnings, messages.WARNING)  # its page has them
        return HttpResponseRedirect(self.url("change", job.name) if may_view else self.url("add"))

    def _periodic_task_url(self, job: JobDetail) -> str | None:
        if job.source != PERIODIC_TASKS:
            return None
        try:
            url = reverse(
                "admin:django_celery_beat_periodictask_changelist", current_app=self.admin_site.name
            )
        except NoReverseMatch:
            return None
        return f"{url}?{urlencode({'name': job.name})}"

    def delete_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        self.require(request, "delete")
        service, name = self.service(request, to_change=True), unquote(object_id)
        if request.method != "POST":
            return self.page(request, "delete_job", "Are you sure?", job=service.jobs.show(name))
        self.message_user(request, service.jobs.delete(name, request.POST.get("version") or None).message)
        self.record(request, name, DELETION, "Deleted")
        return HttpResponseRedirect(self.url("changelist"))

    def preview_view(self, request: HttpRequest) -> HttpResponse:
        """Show a schedule in words, with its next instants, while it is being typed."""
        self.require(request, "add" if self.has_add_permission(request) else "view")
        given: dict[str, Any] = {
            name: request.GET.get(name, "").strip() or None
            for name in ("timezone", "calendar", "job", *_BOUNDS)
        }
        text = request.GET.get("schedule", "").strip()
        try:
            schedules = schedule_text.as_json(schedule_text.parse(text) if text else ())
            shown: dict[str, Any] = {"preview": self.service(request).jobs.preview(schedules, **given)}
        except ValueError as error:
            shown = {"error": str(error)}
        return TemplateResponse(request, "admin/tempus/_preview.html", shown)
