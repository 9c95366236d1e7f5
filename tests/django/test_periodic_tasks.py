"""django-celery-beat's rows as a live source."""

import pytest

from tests.django.conftest import OLDEST
from tests.support.packages import PEERS
from tests.support.waiting import wait_for

ROWS = "from django_celery_beat.models import *\n"
NO_MIGRATIONS = {"django_celery_beat": None}  # the same tables, made in one step


@pytest.mark.parametrize(
    ("database", "packages", "settings", "cases"),
    [
        ("sqlite", (), {}, ["Changes", "Runs", "OtherSources"]),
        ("postgresql", (), {}, ["Changes", "Runs", "OtherSources"]),
        ("mariadb", (), {}, ["Changes", "Runs"]),
        ("postgresql", (OLDEST,), {"USE_TZ": False}, ["Runs"]),
    ],
    ids=["sqlite", "postgresql", "mariadb", "postgresql-django42-naive"],
)
def test_rows_are_followed(make_site, database, packages, settings, cases):
    site = make_site(database, (PEERS, *packages), MIGRATION_MODULES=NO_MIGRATIONS, **settings)
    site.configure(SOURCE_URL=site.database["NAME"] if database == "sqlite" else site.cluster.database_url)
    site.manage("migrate", "--run-syncdb")
    site.cases(*(f"cases_rows.{name}" for name in cases))


def test_naming_the_scheduler_is_the_whole_switch(make_site):
    site = make_site("sqlite", (PEERS,), WITH_OUR_APP=False, CELERY_BEAT_SCHEDULER=None)
    beat = site.beat(scheduler="celery_tempus.Scheduler")
    beat.wait_for_log("no such table")  # it waits for the tables, and needs no restart
    site.manage("migrate")
    site.python(
        f"{ROWS}every = IntervalSchedule.objects.create(every=1, period='seconds')\n"
        "PeriodicTask.objects.create(name='report', task='shop.tasks.work', interval=every)"
    )
    wait_for(lambda: site.cluster.depth() >= 2)
    assert beat.stop() == 0
    messages = site.cluster.messages()
    assert {message.headers["periodic_task_name"] for message in messages} == {"report"}
    assert site.python(f"{ROWS}print(PeriodicTask.objects.get().total_run_count)") == str(len(messages))

    site.run("-m", "celery", "-A", "shop", "tempus", "import", "django-celery-beat", site.database["NAME"])
    site.beat(scheduler="celery_tempus.Scheduler").wait_for_log("no longer follow their periodic tasks")
