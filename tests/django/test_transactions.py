import pytest
from sqlalchemy import make_url

from celery_tempus.engine.cluster import queues
from tests.django.conftest import OLDEST


def prepare(site, **entry):
    other = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(site.cluster.folder / "other.sqlite3")}
    site.configure(DATABASES={"default": {**site.database, "ATOMIC_REQUESTS": True, **entry}, "other": other})
    # A worker has been seen, so a call would take the path that publishes at once.
    site.cluster.tempus.store.autocommit(queues.note_consumers, ["celery"])


@pytest.mark.parametrize(
    ("database", "packages"),
    [("postgresql", ()), ("postgresql", (OLDEST,)), ("mariadb", ())],
    ids=["postgresql", "postgresql-psycopg2-django42", "mariadb"],
)
def test_writes_join_djangos_transaction(make_site, database, packages):
    site = make_site(database, packages)
    prepare(site)
    site.cases("cases_transactions.Joined", "cases_transactions.Threads")


def test_on_sqlite_writes_wait_for_the_commit(make_site):
    site = make_site()
    prepare(site)
    site.cases("cases_transactions.Anywhere", "cases_transactions.Threads")


@pytest.mark.parametrize("database", ["sqlite", "postgresql", "mariadb"])
def test_a_url_of_djangos_own_database_keeps_its_jobs_and_is_joined(make_site, database):
    site = make_site(database)
    if database == "sqlite":
        site.cluster.database_url = f"sqlite:///{site.database['NAME']}"
    site.configure(CELERY_TEMPUS_DATABASE_URL=site.cluster.database_url)
    prepare(site)
    site.cluster.tempus.jobs.save({"name": "from before", "task": "shop.tasks.work"})
    assert site.python("print(names())") == "['from before']"
    site.cases("cases_transactions.Joined")


def test_an_old_copy_of_the_store_in_djangos_database_is_not_taken_for_it(make_site):
    site = make_site("postgresql")
    server, old = site.cluster.database_server, site.cluster.tempus
    old.store.migrate()
    old.close()
    moved = f"{site.database['NAME']}_moved"
    with server._admin() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {moved} TEMPLATE {site.database['NAME']}")
    site.configure(CELERY_TEMPUS_DATABASE_URL=server.url_of(moved))
    script = "with transaction.atomic(): save('kept')\nwith rolled_back(): save('undone')\nprint(names())"
    assert site.python(script) == "['kept']"
    assert old.jobs.list() == []


def test_the_store_takes_an_alias_with_its_options_and_migrate_makes_its_tables(make_site):
    site = make_site("postgresql")
    role = make_url(site.cluster.database_url).database
    site.cluster.tempus.store.connections.close()
    with site.cluster.tempus.store.connections.connect() as connection:
        connection.exec_driver_sql(f"CREATE ROLE {role}; CREATE SCHEMA jobs AUTHORIZATION {role}")
    entry = {**site.database, "OPTIONS": {"options": "-c search_path=jobs", "assume_role": role}}
    default = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    site.configure(
        DATABASES={"default": default, "jobs": entry},
        CELERY_TEMPUS_DJANGO_DATABASE="jobs",
        CELERY_TEMPUS_AUTO_MIGRATE=False,
    )
    site.manage("migrate", "--database", "jobs")
    with site.cluster.tempus.store.connections.connect() as connection:
        query = "SELECT schemaname, tableowner FROM pg_tables WHERE tablename = 'tempus_jobs'"
        assert connection.exec_driver_sql(query).all() == [("jobs", role)]
    assert site.python("with rolled_back('jobs'): save('undone')\nsave('kept')\nprint(names())") == "['kept']"
    assert "kept" in site.manage("tempus", "jobs", "list", "--settings", "shop.settings")
    assert "No beat is running" in site.manage("tempus", "status", code=1)

    site.configure(CELERY_TEMPUS_DJANGO_DATABASE="jbos")
    assert "'jbos', which is not in Django's DATABASES" in site.manage("tempus", "status", code=1)


def test_a_task_rolls_its_calls_back_and_not_its_own_run(make_site):
    site = make_site("postgresql")
    site.manage("migrate")
    site.beat()
    site.worker()
    run_id = site.python("with transaction.atomic(): print(tasks.retry_inside_atomic.delay().id)")
    site.cluster.wait_for_runs(state="succeeded", count=2)
    runs = {run.id: run.result for run in site.cluster.tempus.runs.list()}
    assert (runs.pop(run_id), [*runs.values()]) == (1, ["committed"])
