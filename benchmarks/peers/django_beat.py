import json
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.core.management import call_command


def configure(app, database_url):
    url = urlsplit(database_url)
    database = {"NAME": url.path[1:], "USER": url.username, "HOST": url.hostname, "PORT": url.port}
    settings.configure(
        INSTALLED_APPS=["django_celery_beat"],
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}},
        MIGRATION_MODULES={"django_celery_beat": None},  # The same tables, made in one step.
        TIME_ZONE="UTC",
        USE_TZ=True,
    )
    django.setup()


def prepare(app):
    call_command("migrate", run_syncdb=True, verbosity=0)


def store(app, jobs):
    from django_celery_beat.models import IntervalSchedule, PeriodicTask

    interval = IntervalSchedule.objects.create(every=jobs.every, period="seconds")
    fields = {"task": "noop", "interval": interval, "last_run_at": jobs.last_run_at}
    tasks = [PeriodicTask(name=name, args=json.dumps([name]), **fields) for name in jobs.names]
    PeriodicTask.objects.bulk_create(tasks, batch_size=2000)
