import sqlite3
import sys
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.deployment.asking import ROOT, program, run

FOLDER = ROOT / "migrations"


def scripts(folder):
    return {path.name: path.read_text() for path in folder.glob("*.sql")}


def test_the_files_are_current(tmp_path):
    run(sys.executable, FOLDER / "generate.py", tmp_path)
    assert scripts(FOLDER) == scripts(tmp_path), "Run `make sql`."


def run_as_a_dba(url, script):
    if url.get_backend_name() == "sqlite":
        with closing(sqlite3.connect(url.database)) as connection:
            connection.executescript(script)
    elif url.get_backend_name() == "postgresql":
        run(program("psql"), "-X", "-v", "ON_ERROR_STOP=1", url.set(drivername="postgresql"), input=script)
    else:
        server = ["--protocol=tcp", f"--host={url.host}", f"--port={url.port}", f"--user={url.username}"]
        run(program("mariadb"), "--no-defaults", *server, url.database, input=script)


@pytest.mark.parametrize(
    ("database_url", "name"),
    [("sqlite", "sqlite"), ("postgresql", "postgresql"), ("mariadb", "mariadb"), ("mariadb", "mysql")],
    indirect=["database_url"],
)
def test_each_file_makes_a_working_store_that_matches_the_models(database_url, name, make_driver):
    run_as_a_dba(sa.make_url(database_url), (FOLDER / f"{name}.sql").read_text())
    driver = make_driver(auto_migrate=False)
    for job in ("report", "Report"):
        driver.save(job, every=60)
    assert [run.state for run in driver.tick(60)] == ["succeeded"] * 2
    with sa.create_engine(database_url, poolclass=sa.NullPool).connect() as connection:
        options = {"version_table": "tempus_alembic_version", "compare_type": True}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, driver.store.tables.metadata) == []


def test_alembic_works_from_the_ini_file(tmp_path):
    alembic = [sys.executable, "-m", "alembic", "-c", FOLDER / "alembic.ini"]
    run(*alembic, "upgrade", "head", cwd=tmp_path)
    assert "No new upgrade operations" in run(*alembic, "check", cwd=tmp_path)
