"""Fills a store by SQL, with the spread of a real one.

Jobs are shared among twenty projects, and are daily but for the first ten, which make half of all runs.
One run in 200 is a dead letter. `RARE_QUEUE` and `RARE_STATE` occur only among the oldest runs.
"""

import time
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

import sqlalchemy as sa

from benchmarks.bench import connect
from benchmarks.peers import DAY

PROJECTS = 20
FREQUENT = 10
RARE_QUEUE, RARE_STATE = "archive", "cancelled"
TEMPLATES = {"frequent": {"every": 10}, "interval": {"every": DAY}, "cron": "0 3 * * *"}


class Spelling(NamedTuple):
    numbers: str  # a table of `n`, from 1 to {}
    moment: str  # of {} seconds since 1970
    run_id: str
    divided_by: str
    before: tuple[str, ...]
    after: tuple[str, ...]


SPELLINGS = {
    "postgresql": Spelling(
        "(SELECT generate_series(1::bigint, {}) AS n)",
        "timezone('UTC', to_timestamp({}))",
        "md5(n::text)::uuid::text",
        "/",
        ("SET maintenance_work_mem = '256MB'",),
        ("VACUUM ANALYZE", "CHECKPOINT"),  # or the server would do both during the measurement
    ),
    "mysql": Spelling(
        "(SELECT seq AS n FROM seq_1_to_{})",
        "TIMESTAMP '1970-01-01 00:00:00' + INTERVAL ({}) SECOND",
        "md5(n)",
        "DIV",
        ("SET sql_mode = CONCAT(@@sql_mode, ',PIPES_AS_CONCAT')",),
        ("ANALYZE TABLE tempus_jobs, tempus_runs",),
    ),
    "sqlite": Spelling(
        "(WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < {}) SELECT n FROM up)",
        "datetime({}, 'unixepoch') || '.000000'",
        "lower(hex(randomblob(16)))",
        "/",
        ("PRAGMA cache_size = -1000000", "PRAGMA synchronous = OFF"),
        ("PRAGMA wal_checkpoint(TRUNCATE)",),  # and no ANALYZE, since nothing runs it on a real file
    ),
}


def job_name(number):
    return f"p{number % PROJECTS}/job{number}"


def fill(tempus, url, jobs, runs):
    """The history reaches a day further back than runs are kept. No job is due within the hour."""
    started = time.monotonic()
    tempus.jobs.save_many({"name": name, "task": "noop", "schedule": s} for name, s in TEMPLATES.items())
    store = tempus.store
    tables, now = store.tables, int(store.now().timestamp())
    span = int((store.settings.keep_runs + timedelta(days=1)).total_seconds())
    indexes = [*tables.jobs.indexes, *tables.runs.indexes]
    store.close()
    with connect(url) as connection:
        sql = SPELLINGS[connection.dialect.name]
        if connection.dialect.name == "mysql":
            _give_room(connection)
        for statement in sql.before:
            connection.execute(sa.text(statement))
        for index in indexes:  # Building them afterwards is several times quicker.
            index.drop(connection)
        connection.execute(sa.text(_runs(sql, jobs, runs, now - span, span)))
        connection.execute(sa.text(_jobs(sql, tables.jobs, jobs, now)))
        connection.execute(tables.jobs.delete().where(tables.jobs.c.name.in_(TEMPLATES)))
        for index in indexes:
            index.create(connection)
        for statement in sql.after:
            connection.execute(sa.text(statement))
    print(f"    filled in {time.monotonic() - started:.0f} s", flush=True)


def _give_room(connection):
    """The test server's log and cache are tiny. Not every MariaDB can resize them while it runs."""
    for setting in ("innodb_log_file_size", "innodb_buffer_pool_size"):
        with suppress(sa.exc.DBAPIError):
            connection.exec_driver_sql(f"SET GLOBAL {setting} = {2**31}")


def _name(number):
    return f"'p' || (({number}) % {PROJECTS}) || '/job' || ({number})"


def _insert(table, values, source):
    return f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(values.values())} FROM {source}"


def _jobs(sql, table, count, now):
    values = {column.name: f"template.{column.name}" for column in table.c} | {
        "name": _name("n"),
        "project": f"'p' || (n % {PROJECTS})",
        "next_run_at": sql.moment.format(f"{now + 3600} + n % {DAY - 3600}"),
        "cadence": f"CASE WHEN n <= {FREQUENT} THEN 10 ELSE {DAY} END",
        "failures_in_row": "CASE WHEN n % 5000 = 0 THEN 4 ELSE 0 END",
    }
    kind = f"CASE WHEN n <= {FREQUENT} THEN 'frequent' WHEN n % 3 = 0 THEN 'cron' ELSE 'interval' END"
    templates = f"(SELECT * FROM tempus_jobs LIMIT {len(TEMPLATES)}) template"
    source = f"{sql.numbers.format(count)} numbers CROSS JOIN {templates} WHERE template.name = {kind}"
    return _insert("tempus_jobs", values, f"{source} ORDER BY 1")


def _runs(sql, jobs, count, start, span):
    at = sql.moment.format(f"{start} + n * {span} {sql.divided_by} {count}")
    half = f"(n {sql.divided_by} 2)"
    job = f"CASE WHEN n % 2 = 0 THEN {half} % {FREQUENT} ELSE {half} % {jobs - FREQUENT} + {FREQUENT} END + 1"
    is_dead = "n % 199 = 0"
    times = ("instant", "created_at", "planned_at", "due_at", "sent_at", "started_at", "finished_at")
    values = {
        "id": sql.run_id,
        "job": _name(job),
        "task": "task",
        "call_json": "call_json",
        "state": f"CASE WHEN {is_dead} THEN 'failed' WHEN n < 10 THEN '{RARE_STATE}'"
        " WHEN n % 53 = 0 THEN 'skipped' WHEN n % 7 = 0 THEN 'sent' ELSE 'succeeded' END",
        "queue": f"CASE WHEN n < 10 THEN '{RARE_QUEUE}' WHEN n % 7 = 0 THEN 'mail'"
        " WHEN n % 11 = 0 THEN 'reports' ELSE 'celery' END",
        "triggered_by": "'schedule'",
        "attempt": "1",
        "dead_at": f"CASE WHEN {is_dead} THEN {at} END",
        "error": f"CASE WHEN {is_dead} THEN 'KeyError: ' || (n % 3) END",
        **dict.fromkeys(times, at),
    }
    source = f"tempus_jobs CROSS JOIN {sql.numbers.format(count)} numbers WHERE name = 'cron'"
    return _insert("tempus_runs", values, source)
