"""What the admin's sections share: their URLs, permissions, actions and errors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ClassVar, NamedTuple, TypeVar

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.utils import quote
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import PermissionDenied
from django.db import connections
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import path, reverse
from pydantic import BaseModel

from celery_tempus.admin import Admin
from celery_tempus.admin.requests import parse_query
from celery_tempus.celery_hooks.current_app import current_app
from celery_tempus.context import Context
from celery_tempus.db import audit
from celery_tempus.errors import Forbidden, NotFound, StoreError, TempusError
from celery_tempus.model.access import Access, Grant

M = TypeVar("M", bound=BaseModel)

_MOST_MESSAGES = 10
_STATUSES = {NotFound: 404, Forbidden: 403, StoreError: 503, TempusError: 400}


class Action(NamedTuple):
    label: str
    permission: str  # "change" or "delete"


class Section(admin.ModelAdmin):
    """A section whose objects come from the store. Of ModelAdmin it keeps the permissions and URL names."""

    offered: ClassVar[dict[str, Action]] = {}

    def get_urls(self) -> list[Any]:
        return [
            self.route("", self.changelist_view, "changelist"),
            self.route("<path:object_id>/change/", self.change_view, "change"),
        ]

    def route(self, pattern: str, view: Callable[..., HttpResponse], name: str) -> Any:
        @wraps(view)
        def guarded(request: HttpRequest, **arguments: Any) -> HttpResponse:
            try:
                return view(request, **arguments)
            except TempusError as error:
                status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
                return self.page(request, "error", "That did not work", status=status, error=str(error))

        served = self.admin_site.admin_view(guarded)
        # Each change is a transaction of the store's, and the page that follows must find it made.
        served._non_atomic_requests = set(connections)
        return path(pattern, served, name=f"{self.opts.app_label}_{self.opts.model_name}_{name}")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return "add" in self.opts.default_permissions and super().has_add_permission(request)

    def require(self, request: HttpRequest, permission: str) -> None:
        if not getattr(self, f"has_{permission}_permission")(request):
            raise PermissionDenied

    def service(self, request: HttpRequest, to_change: bool = False) -> Admin:
        """Return the service, which records changes under the user's name. Views check the permission."""
        role = Grant("writer" if to_change or request.method == "POST" else "reader")
        return Admin(Context.of(current_app()), Access(request.user.get_username(), everywhere=role))

    def query(self, request: HttpRequest, model: type[M]) -> M:
        """Validate the query string. Django's own parameters, such as `_popup`, are left out."""
        given = {name: request.GET.getlist(name) for name in model.model_fields}
        return parse_query(
            model, {name: [value.encode() for value in values] for name, values in given.items()}
        )

    def url(self, name: str, *keys: str) -> str:
        url_name = f"admin:{self.opts.app_label}_{self.opts.model_name}_{name}"
        return str(reverse(url_name, args=[*map(quote, keys)], current_app=self.admin_site.name))

    def page(
        self, request: HttpRequest, template: str, title: str, status: int = 200, **shown: Any
    ) -> HttpResponse:
        request.current_app = self.admin_site.name
        allowed = {
            name: action.label
            for name, action in self.offered.items()
            if getattr(self, f"has_{action.permission}_permission")(request)
        }
        context = {
            **self.admin_site.each_context(request),
            "opts": self.opts,
            "title": title,
            "list_url": self.url("changelist"),
            "offered": allowed,
            **shown,
        }
        return TemplateResponse(request, f"admin/tempus/{template}.html", context, status=status)

    def next_page(self, request: HttpRequest, after: str | None) -> str | None:
        query = request.GET.copy()
        query["after"] = after
        return f"?{query.urlencode()}" if after else None

    def act(self, request: HttpRequest, keys: Sequence[str] | None = None) -> HttpResponse:
        """Carry the posted action out on the selected objects, and return to the page that posted it."""
        action = request.POST.get("action", "")
        keys = keys or request.POST.getlist(ACTION_CHECKBOX_NAME)
        if action in self.offered:
            self.require(request, self.offered[action].permission)
        if action not in self.offered or not keys:
            self.message_user(request, "Select an action, and what to apply it to.", messages.WARNING)
            return HttpResponseRedirect(request.get_full_path())
        service, done, refused = self.service(request), [], []
        with audit.acting_as(service.access.actor):  # so that the runs of a selection are one entry
            for key in keys:
                try:
                    done.append(self.apply(service, action, key))
                except StoreError:
                    raise
                except TempusError as error:
                    refused.append(str(error))
                else:
                    self.record(request, key, CHANGE, self.offered[action].label)
        self.report(request, done, messages.SUCCESS)
        self.report(request, refused, messages.ERROR)
        return HttpResponseRedirect(request.get_full_path())

    def apply(self, service: Admin, action: str, key: str) -> str:
        """Carry one action out, and say what came of it."""
        raise NotImplementedError

    def report(self, request: HttpRequest, lines: Sequence[str], level: int) -> None:
        more = [f"And {len(lines) - _MOST_MESSAGES:,} more."] if len(lines) > _MOST_MESSAGES else []
        for line in (*lines[:_MOST_MESSAGES], *more):
            self.message_user(request, line, level)

    def record(self, request: HttpRequest, key: str, flag: int, message: str) -> None:
        """Add to Django's "Recent actions". The store's own audit trail has the change already."""
        LogEntry.objects.create(
            user_id=request.user.pk,
            content_type=ContentType.objects.get_for_model(self.model),
            object_id=key,
            object_repr=key[:200],
            action_flag=flag,
            change_message=message,
        )
