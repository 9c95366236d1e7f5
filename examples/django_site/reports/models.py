from contextlib import suppress
from zoneinfo import available_timezones

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver
from mysite.celery import tempus

from celery_tempus import Job, Retry
from celery_tempus.django.fields import ScheduleField
from celery_tempus.errors import NotFound


def check_zone(name):
    if name not in available_timezones():
        raise ValidationError("Give a time zone such as Europe/Paris.")


class ReportSchedule(models.Model):
    customer = models.OneToOneField(settings.AUTH_USER_MODEL, on_delete=models.CASCADE)
    schedule = ScheduleField(min_interval="1h")
    timezone = models.CharField("time zone", max_length=64, default="Europe/Paris", validators=[check_zone])

    def __str__(self):
        return f"{self.customer}: {self.get_schedule_display()}"

    @property
    def job_name(self):
        return f"report-{self.customer_id}"


class Report(models.Model):
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.CASCADE)
    as_of = models.DateTimeField()

    def __str__(self):
        return f"{self.customer}: {self.as_of}"


# The job is written in the transaction of its row, so a request that fails leaves neither.
@receiver(post_save, sender=ReportSchedule)
def save_job(instance, **_):
    tempus.jobs.save(
        Job(
            name=instance.job_name,
            task="reports.tasks.send_report",
            args=[instance.customer_id],
            schedule=instance.schedule,
            timezone=instance.timezone,
            retry=Retry(attempts=2, delay=1),
        )
    )


@receiver(post_delete, sender=ReportSchedule)
def delete_job(instance, **_):
    with suppress(NotFound):
        tempus.jobs.delete(instance.job_name)
