"""Upgrading the tables of a store that is in use."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from celery_tempus.db import migrate, store_info
from celery_tempus.errors import StoreUnavailable
from tests.cli.terminal import Terminal
from tests.deployment.test_sql_files import run_as_a_dba
from tests.support.waiting import wait_for


@pytest.fixture
def engine(database_url):
    return sa.create_engine(database_url, poolclass=sa.NullPool)


def make_first_revision(engine):
    config = migrate.alembic_config("tempus_")
    with engine.begin() as config.attributes["connection"]:
        command.upgrade(config, "0001")


def check_up_to_date(engine, driver):
    driver.save(every=60)
    assert [run.state for run in driver.tick(60)] == ["succeeded"]
    with engine.connect() as connection:
        options = {"version_table": "tempus_alembic_version", "compare_type": True}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, driver.store.tables.metadata) == []


@pytest.mark.parametrize("was_used", [True, False])
def test_a_store_that_was_used_has_left_the_periodic_tasks(engine, make_driver, was_used):
    make_first_revision(engine)
    if was_used:
        with engine.begin() as connection:
            connection.exec_driver_sql("UPDATE tempus_state SET beat_seen_at = '2029-01-01 00:00:00'")
    assert bool(make_driver().store.read(store_info.read).left_periodic_tasks_at) == was_used


def test_the_printed_sql_upgrades_a_store(engine, database_url, make_driver):
    make_first_revision(engine)
    cli = Terminal(database_url)
    assert "--from needs --sql" in cli("migrate --from 0001", code=2).output
    run_as_a_dba(engine.url, cli("migrate --sql --from 0001").stdout)
    check_up_to_date(engine, make_driver(auto_migrate=False))


@pytest.mark.parametrize("database_url", ["postgresql", "mariadb"], indirect=True)
def test_an_upgrade_behind_a_long_transaction_lets_others_through(engine, make_driver, monkeypatch):
    make_first_revision(engine)
    store, read = make_driver().store, sa.text("SELECT count(*) FROM tempus_runs")
    waiting = {
        "postgresql": "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'tempus_runs'::regclass",
        "other": "SELECT 1 FROM information_schema.processlist WHERE db = database() AND state LIKE '%lock'",
    }

    def ask(query):
        with engine.connect() as connection:
            return connection.execute(query).all()

    with ThreadPoolExecutor() as pool, engine.connect() as backup:
        backup.execute(read)
        with monkeypatch.context() as patch:
            patch.setattr(migrate, "LOCK_TIMEOUT", 0)
            with pytest.raises(StoreUnavailable, match="a long transaction, such as a backup"):
                pool.submit(store.migrate).result(30)
        upgrading = pool.submit(store.migrate)
        wait_for(lambda: ask(sa.text(waiting.get(engine.name, waiting["other"]))), "the upgrade to wait")
        assert pool.submit(ask, read).result(30) == [(0,)]
        backup.rollback()
        upgrading.result(30)
    check_up_to_date(engine, make_driver(auto_migrate=False))


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_an_upgrade_keeps_to_a_translated_schema(engine, make_driver):
    options = {"schema_translate_map": {None: "jobs"}}
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE SCHEMA jobs")
    make_first_revision(engine.execution_options(**options))
    make_first_revision(engine)  # somebody else's store
    columns = sa.inspect(engine).get_multi_columns("public")

    driver = make_driver(engine_options={"execution_options": options})
    driver.store.migrate()

    in_jobs = {"options": "-csearch_path=jobs"}
    check_up_to_date(sa.create_engine(engine.url, poolclass=sa.NullPool, connect_args=in_jobs), driver)
    assert repr(sa.inspect(engine).get_multi_columns("public")) == repr(columns)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("database_url", ["mariadb"], indirect=True)
def test_an_upgrade_goes_on_wherever_it_was_killed(engine, make_driver, cleanup):
    """MariaDB commits each statement. Every try is cut off after the first change that is new."""
    make_first_revision(engine)
    done = set()

    def die(connection, cursor, statement, *_):
        if statement.split()[0] in ("ALTER", "CREATE") and statement not in done:
            done.add(statement)
            connection.invalidate()
            raise Killed

    sa.event.listen(sa.Engine, "after_cursor_execute", die)
    cleanup.callback(sa.event.remove, sa.Engine, "after_cursor_execute", die)
    while True:
        with suppress(Killed):
            make_driver().store.migrate()
            break

    script = migrate.as_sql("mariadb", "tempus_", "0001")
    assert len(done) == sum(line.startswith(("ALTER", "CREATE")) for line in script.splitlines()) > 1
    check_up_to_date(engine, make_driver(auto_migrate=False))
