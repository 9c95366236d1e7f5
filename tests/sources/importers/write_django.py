"""Fills a database through django-celery-beat, and prints when its own schedules say that tasks are due."""

import json
import sys
from datetime import datetime, timedelta

import django
from celery import Celery
from django.conf import settings
from django.core.management import call_command
from sqlalchemy import make_url

url, START = make_url(sys.argv[1]), datetime.fromisoformat(sys.argv[2])
HOUR = timedelta(hours=1)
engine = url.get_backend_name().replace("mariadb", "mysql").replace("sqlite", "sqlite3")
if engine == "mysql":
    import pymysql

    pymysql.install_as_MySQLdb()
database = {"NAME": url.database, "USER": url.username, "PASSWORD": url.password, "HOST": url.host}
settings.configure(
    INSTALLED_APPS=["django_celery_beat"],
    DATABASES={"default": {"ENGINE": f"django.db.backends.{engine}", "PORT": url.port, **database}},
    USE_TZ=True,
    TIME_ZONE="Asia/Tokyo",
)
django.setup()
call_command("migrate", verbosity=0)

from django_celery_beat import models, schedulers  # noqa: E402

app = Celery(broker="memory://")
app.conf.beat_schedule = {"static": {"task": "work", "schedule": 600}}
schedulers.DatabaseScheduler(app).close()
models.PeriodicTask.objects.filter(name="static").update(last_run_at=START - timedelta(seconds=100))


def task(name, **fields):
    return models.PeriodicTask.objects.create(name=name, task="work", **fields)


def clocked(name, when, **fields):
    task(name, clocked=models.ClockedSchedule.objects.create(clocked_time=when), one_off=True, **fields)


def due_times(schedule, last):
    for _ in range(5):
        schedule.nowfun = lambda last=last: last.astimezone(getattr(schedule, "tz", None))
        last += schedule.remaining_estimate(schedule.nowfun())
        yield last.isoformat()


cron = models.CrontabSchedule.objects.create
hourly = models.IntervalSchedule.objects.create(every=1, period="hours")
sunrise = models.SolarSchedule.objects.create(event="sunrise", latitude=48.85, longitude=2.35)
compared = [
    task(
        "friday-13",
        crontab=cron(minute=30, hour=9, day_of_month=13, day_of_week="fri", timezone="Asia/Kolkata"),
    ),
    task("wrapping", crontab=cron(minute=0, hour="22-2", timezone="America/New_York")),
    task(
        "full",
        interval=hourly,
        last_run_at=START - timedelta(minutes=20),
        args='[1, "é"]',
        kwargs='{"password": "hunter2"}',
        queue="reports",
        priority=0,
        routing_key="key",
        headers='{"team": "a"}',
        expire_seconds=90,
        description="All of it",
    ),
]
task("sunrise", solar=sunrise)
task("disabled", interval=hourly, enabled=False)
task("later", interval=hourly, start_time=START + 5.5 * HOUR, expires=START + 7 * HOUR)
task("once", interval=hourly, one_off=True, start_time=START + HOUR / 2)
task("once-done", interval=hourly, one_off=True, total_run_count=1, last_run_at=START - HOUR / 2)
task("never-run", interval=hourly)
models.PeriodicTask.objects.filter(name="never-run").update(date_changed=START - HOUR / 4)
clocked("clocked", START + 2 * HOUR)
clocked("clocked-owed", START - HOUR)
clocked("clocked-done", START - HOUR, total_run_count=1, last_run_at=START - HOUR)
clocked("clocked-expired", START - 2 * HOUR, expires=START - HOUR)
task("bad-args", interval=hourly, args="['single quotes']")
task("bad-cron", crontab=cron(minute=0, hour=0, day_of_month=31, month_of_year=2))

due = {each.name: [*due_times(each.schedule, each.last_run_at or START)] for each in compared}
print(json.dumps(due))
