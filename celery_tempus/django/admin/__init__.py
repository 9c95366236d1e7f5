"""The admin's pages. They ask the same `Admin` as Flower's tab, within Django's permissions."""

from django.contrib import admin

from celery_tempus.django.admin.jobs import JobAdmin
from celery_tempus.django.admin.runs import DeadLetterAdmin, RunAdmin
from celery_tempus.django.models import DeadLetter, Job, Run

__all__ = ["DeadLetterAdmin", "JobAdmin", "RunAdmin"]

admin.site.register(Job, JobAdmin)
admin.site.register(Run, RunAdmin)
admin.site.register(DeadLetter, DeadLetterAdmin)
