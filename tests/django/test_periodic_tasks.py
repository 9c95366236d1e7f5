"""django-celery-beat's rows as a live source."""

import json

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


def test_the_doctor_tries_the_rows_before_the_switch(make_site):
    entry = {"task": "shop.tasks.work", "schedule": 86_400}
    site = make_site(
        "sqlite",
        (PEERS,),
        WITH_OUR_APP=False,
        MIGRATION_MODULES=NO_MIGRATIONS,
        CELERY_BEAT_SCHEDULER="django_celery_beat.schedulers:DatabaseScheduler",
        CELERY_BEAT_SCHEDULE={"off": entry, "daily": entry},
    )
    site.manage("migrate", "--run-syncdb")
    site.python(
        f"{ROWS}every = IntervalSchedule.objects.create(every=1, period='days')\n"
        "def row(name, task='shop.tasks.takes_one', **more):\n"
        "    PeriodicTask.objects.create(name=name, task=task, interval=every, **more)\n"
        "row('good', args='[1]'); row('unfit'); row('disabled', enabled=False); row('lost', 'shop.gone')\n"
        "row('off', enabled=False); row('daily', last_run_at='2020-01-01T03:04:05Z')"
    )
    report = json.loads(site.run("-m", "celery", "-A", "shop", "tempus", "doctor", "--json", code=1))

    [problem] = report["problems"]
    assert "'unfit' of django-celery-beat does not fire" in problem
    notes = " ".join(report["differences"])
    assert "Enabled: 3." in notes
    assert "'lost' has the task shop.gone" in notes
    instants = {entry["name"]: entry["ours"] for entry in report["entries"]}
    assert instants["off"] == []
    assert instants["daily"][0].endswith("T03:04:05Z")
    assert not (site.cluster.folder / "tempus.sqlite3").exists()
