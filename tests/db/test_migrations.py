import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from celery_tempus.db import migrate
from celery_tempus.errors import StoreError
from tests.support.driver import Driver

# Forking after the imports starts ten processes together for the price of one.
TEN_AT_ONCE = """
import multiprocessing, sys
import alembic.command
from celery_tempus.settings import Settings
from celery_tempus.db.store import Store

def start():
    store = Store(Settings(database_url=sys.argv[1]))
    barrier.wait()
    store.write(lambda tx: None)
    sys.stdout.write(store.id + "\\n")

context = multiprocessing.get_context("fork")
barrier = context.Barrier(10)
processes = [context.Process(target=start) for _ in range(10)]
for process in processes:
    process.start()
for process in processes:
    process.join()
"""


@pytest.fixture
def shell(database_url):
    engine = sa.create_engine(database_url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        yield connection


def test_the_revisions_add_up_to_the_tables(driver, shell):
    driver.store.migrate()
    options = {"version_table": "tempus_alembic_version", "compare_type": True}
    context = MigrationContext.configure(shell, opts=options)
    assert compare_metadata(context, driver.store.tables.metadata) == []
    head = ScriptDirectory.from_config(migrate.alembic_config("tempus_")).get_current_head()
    assert int(context.get_current_revision()) == int(head) == migrate.HEAD


def test_ten_processes_migrate_at_once(database_url):
    done = subprocess.run(
        [sys.executable, "-c", TEN_AT_ONCE, database_url], capture_output=True, text=True, check=True
    )
    store_ids = done.stdout.split()
    assert (len(store_ids), len(set(store_ids))) == (10, 1), done.stderr


def test_prefixed_stores_live_beside_each_other_and_an_apps_own_alembic(make_driver, shell):
    shell.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32))")
    shell.exec_driver_sql("INSERT INTO alembic_version VALUES ('ae1027a6acf')")
    prefixes = ("tempus_", "x" * 30)
    for prefix in prefixes:
        driver = make_driver(table_prefix=prefix)
        driver.save(prefix, every=60)
        assert [job.name for job in driver.jobs] == [prefix]
    assert shell.exec_driver_sql("SELECT * FROM alembic_version").all() == [("ae1027a6acf",)]
    tables = sa.inspect(shell).get_table_names()
    assert [name for name in tables if not name.startswith(prefixes)] == ["alembic_version"]


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
@pytest.mark.parametrize(
    "options",
    [
        {"execution_options": {"schema_translate_map": {None: "jobs"}}},
        {"connect_args": {"options": "-csearch_path=jobs"}},
    ],
    ids=["translated", "search path"],
)
def test_engine_options_choose_a_postgresql_schema(make_driver, shell, options):
    shell.exec_driver_sql("CREATE SCHEMA jobs")
    make_driver(engine_options=options).save(every=60)
    assert [run.state for run in make_driver(engine_options=options).tick(60)] == ["succeeded"]
    assert sa.inspect(shell).get_table_names("public") == []
    assert {"tempus_jobs", "tempus_alembic_version"} <= set(sa.inspect(shell).get_table_names("jobs"))


def test_without_auto_migrate_no_table_is_made_until_asked(make_driver, shell):
    driver = make_driver(auto_migrate=False)
    with pytest.raises(StoreError, match="tempus_auto_migrate is off"):
        driver.save()
    assert sa.inspect(shell).get_table_names() == []
    driver.store.migrate()
    assert make_driver(auto_migrate=False).save().name == "job"


def test_a_newer_store_works_until_it_says_that_this_release_is_too_old(driver, make_driver):
    driver.sql("UPDATE tempus_alembic_version SET version_num = '9999'")
    for table in ("jobs", "runs"):
        driver.sql(f"ALTER TABLE tempus_{table} ADD COLUMN colour VARCHAR(10)")
    older = make_driver()
    older.save(every=60)
    assert [run.state for run in older.tick(60)] == ["succeeded"]
    driver.sql("UPDATE tempus_state SET oldest_reader = 9999")
    older.clock.expire()
    for client in (older, make_driver()):
        with pytest.raises(StoreError, match="Upgrade this process"):
            client.jobs.list()


def test_a_store_in_memory_is_migrated_too():
    with Driver("sqlite://") as driver:
        driver.save(every=60)
        assert [run.state for run in driver.tick(60)] == ["succeeded"]


def test_a_statement_of_a_migration_may_take_longer_than_other_calls(shared_server):
    url = shared_server("mariadb").new_database()
    with (
        Driver(url, engine_options={"connect_args": {"read_timeout": 0.2}}) as driver,
        driver.store.connections.connect() as connection,
    ):
        with driver.store.dialect.migrating(connection, "tempus_"):
            assert connection.exec_driver_sql("SELECT SLEEP(0.5)").scalar() == 0
        with pytest.raises(sa.exc.OperationalError):
            connection.exec_driver_sql("SELECT SLEEP(5)")
