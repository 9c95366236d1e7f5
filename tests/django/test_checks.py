import re

from tests.support.packages import PEERS
from tests.support.ports import HOST


def warnings_of(log):
    return re.findall(r"\(tempus\.(W\d+)\) (.*)", log)


def test_mistakes_are_warned_of_and_block_no_migration(make_site):
    site = make_site(
        "sqlite",
        (PEERS,),
        MIGRATION_MODULES={"django_celery_beat": None},
        CELERY_BEAT_SCHEDULER="django_celery_beat.schedulers:DatabaseScheduler",
        CELERY_BEAT_SCHEDULE={
            "typo": {"task": "shop.tasks.wrok", "schedule": 5},
            "fine": {"task": "shop.tasks.work", "schedule": 5},
        },
    )
    found = dict(warnings_of(site.manage("migrate", "--run-syncdb")))
    assert sorted(found) == ["W003", "W005"]  # `migrate` does not ask for itself
    assert "entry 'typo' names the task 'shop.tasks.wrok'" in found["W005"]
    assert "did you mean 'shop.tasks.work'" in found["W005"]

    site.configure(CELERY_BEAT_SCHEDULER="celery_tempus.Scheduler", CELERY_BEAT_SCHEDULE={})
    site.python(
        "from django.core import checks\n"
        "from django_celery_beat.models import *\n"
        "assert checks.run_checks() == []\n"
        "save('job', task='gone'), save('paused', task='gone too', paused=True)\n"
        "every = IntervalSchedule.objects.create(every=1, period='days')\n"
        "PeriodicTask.objects.create(name='row', task='moved', interval=every)"
    )
    messages = [message.partition(" names")[0] for _, message in warnings_of(site.manage("check"))]
    assert messages == ["The job 'job'", "The periodic task 'row'"]

    site.configure(CELERY_TEMPUS_DATABASE_URL=f"sqlite:///{site.database['NAME']}")
    assert {"W004", "W006", "W007"} <= dict(warnings_of(site.manage("check"))).keys()


def test_a_project_that_is_set_up_wrongly_is_told_so(make_site):
    site = make_site(CELERY_TEMPUS_GRACE="soon")
    assert "tempus_grace" in dict(warnings_of(site.manage("check")))["W002"]
    (site.cluster.folder / "shop/__init__.py").write_text("")
    (site.cluster.folder / "shop/urls.py").write_text("urlpatterns = []")
    assert [*dict(warnings_of(site.manage("check")))] == ["W001"]


def test_checks_pass_while_the_database_is_away(make_site, private_server):
    site, server = make_site(), private_server("postgresql")
    entry = {"ENGINE": "django.db.backends.postgresql", "NAME": "shop", "HOST": HOST, "PORT": server.port}
    server.stop()
    site.configure(DATABASES={"default": entry})
    assert "no issues" in site.manage("check")


def test_finding_the_tasks_does_not_set_django_up_again(make_site):
    site = make_site(LOGGING={"version": 1})  # each time it is applied, it disables the loggers that exist
    (site.cluster.folder / "shop/imported.py").write_text(
        "from shop import app\n@app.task(name='listed')\ndef listed(): pass"
    )
    site.configure(CELERY_IMPORTS=["shop.imported"])
    shown = site.python(
        "import logging\n"
        "from django.urls import get_script_prefix, set_script_prefix\n"
        "from celery_tempus.django.loading import known_tasks\n"
        "logger = logging.getLogger('shop.views')\n"
        "set_script_prefix('/shop/')\n"
        "print('listed' in known_tasks(), logger.disabled, get_script_prefix())"
    )
    assert shown == "True False /shop/"
