from django.db import models

from celery_tempus.django.fields import ScheduleField


class Subscription(models.Model):
    schedule = ScheduleField(blank=True, min_interval="1h")
