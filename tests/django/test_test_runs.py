"""A project's tests reach neither the real store nor the real broker."""

import pytest

from celery_tempus.engine.cluster import queues
from tests.django.conftest import HERE, OLDEST


@pytest.fixture
def live_site(make_site):
    """`live_site(...)`: a site with a job and a worker's queue, which are checked after the test."""
    made = []

    def make(*args, **settings):
        site = make_site(*args, **settings)
        site.cluster.tempus.jobs.save({"name": "real", "task": "shop.tasks.work"})
        site.cluster.tempus.store.autocommit(queues.note_consumers, ["celery"])
        made.append(site.cluster)
        return site

    yield make
    (cluster,) = made
    assert [job.name for job in cluster.tempus.jobs] == ["real"]
    assert (cluster.tempus.runs.list(), cluster.depth()) == ([], 0)


@pytest.mark.parametrize(
    ("database", "packages", "options"),
    [("sqlite", (), ()), ("postgresql", (OLDEST,), ("--parallel", "2")), ("mariadb", (), ("--reverse",))],
    ids=["sqlite", "postgresql-django42-parallel", "mariadb"],
)
def test_under_djangos_runner(live_site, database, packages, options):
    assert "Ran 14 tests" in live_site(database, packages).manage("test", "cases_runner", *options)


@pytest.mark.parametrize("has_app", [True, False])
def test_with_a_store_in_another_database(live_site, has_app):
    site = live_site(WITH_OUR_APP=has_app)
    site.configure(CELERY_TEMPUS_DATABASE_URL=site.cluster.database_url)
    with (site.cluster.folder / "shop/models.py").open("w") as models:  # imported before the runner starts
        models.write(
            "from celery_tempus import Tempus\nfrom shop import app\nassert not Tempus(app).jobs.list()"
        )
    assert "Ran 14 tests" in site.manage("test", "cases_runner")


def test_under_pytest_django(live_site):
    site = live_site("sqlite", (HERE / "pytest_django.txt",))
    plugins = ["-p", "pytest_django.plugin", "-p", "celery_tempus.testing.plugin"]
    site.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    assert "21 passed" in site.run("-m", "pytest", *plugins, "cases_runner.py", "cases_pytest.py")
