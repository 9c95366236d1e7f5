"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import context, op

from celery_tempus.store.types import MYSQL_TABLE, LongText, Moment, NameType, Serial, only_where

revision = "0001"
down_revision = None

# Makes the store's id in SQL, so that a script run by a DBA gives each database its own.
_RANDOM_ID = {"sqlite": "lower(hex(randomblob(8)))", "postgresql": "left(md5(random()::text), 16)"}


def upgrade() -> None:
    prefix = context.config.attributes["prefix"]
    dialect = op.get_context().dialect.name

    # MySQL commits each statement, so a migration that was killed halfway must be able to go on.
    def table(name: str, *columns: sa.Column[Any]) -> sa.Table:
        return op.create_table(prefix + name, *columns, if_not_exists=True, **MYSQL_TABLE)

    def index(on: sa.Table, *columns: str, unique: bool = False, where: str | None = None) -> None:
        name = f"{on.name}_{'_'.join(columns)}"
        if dialect in ("mysql", "mariadb") and not context.is_offline_mode():
            schema = op.get_bind().schema_for_object(on)
            if sa.inspect(op.get_bind()).has_index(on.name, name, schema):
                return
        op.create_index(name, on.name, columns, unique=unique, **only_where(where))

    state = table(
        "state",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("store_id", sa.String(32), nullable=False),
        sa.Column("oldest_reader", sa.Integer, nullable=False),
        sa.Column("clock_offset", sa.Double, nullable=False, server_default="0"),
        sa.Column("beat_seen_at", Moment),
        sa.Column("reload_count", sa.Integer, nullable=False, server_default="0"),
    )
    leader = table(
        "leader",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("replica", sa.String(32)),
        sa.Column("until", Moment),
    )
    jobs = table(
        "jobs",
        sa.Column("name", NameType, primary_key=True),
        sa.Column("task", NameType, nullable=False),
        sa.Column("call_json", LongText, nullable=False),
        sa.Column("timing_json", LongText, nullable=False),
        sa.Column("zone", sa.String(64), nullable=False),
        sa.Column("description", LongText),
        sa.Column("project", NameType),
        sa.Column("has_links", sa.Boolean, nullable=False, server_default="0"),
        sa.Column("in_code", sa.Boolean, nullable=False, server_default="0"),
        sa.Column("source", NameType),
        sa.Column("origin", NameType),
        sa.Column("declared_fields", LongText),
        sa.Column("declared_digest", sa.String(32)),
        sa.Column("paused", sa.Boolean, nullable=False, server_default="0"),
        sa.Column("held_reason", LongText),
        sa.Column("retired_reason", LongText),
        sa.Column("problem", LongText),
        sa.Column("anchor", Moment, nullable=False),
        sa.Column("next_run_at", Moment),
        sa.Column("owed_since", Moment),
        sa.Column("last_planned_at", Moment),
        sa.Column("cadence", sa.Integer, nullable=False, server_default="0"),
        sa.Column("run_count", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("failures_in_row", sa.Integer, nullable=False, server_default="0"),
        sa.Column("skips_in_row", sa.Integer, nullable=False, server_default="0"),
        sa.Column("succeeded_count", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("failed_count", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("timeout_count", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("lost_count", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("skipped_count", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("missed_count", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("cancelled_count", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("busy_seconds", sa.Double, nullable=False, server_default="0"),
        sa.Column("last_success_at", Moment),
        sa.Column("created_at", Moment, nullable=False),
        sa.Column("updated_at", Moment, nullable=False),
    )
    index(jobs, "failures_in_row", where="failures_in_row > 0")
    index(jobs, "next_run_at", "cadence", where="next_run_at IS NOT NULL")
    index(jobs, "skips_in_row", where="skips_in_row > 0")
    index(jobs, "source", where="source IS NOT NULL")
    runs = table(
        "runs",
        sa.Column("seq", Serial, primary_key=True),
        sa.Column("id", NameType, nullable=False),
        sa.Column("job", NameType),
        sa.Column("instant", Moment),
        sa.Column("task", NameType, nullable=False),
        sa.Column("call_json", LongText, nullable=False),
        sa.Column("in_code", sa.Boolean, nullable=False, server_default="0"),
        sa.Column("from_beat_schedule", sa.Boolean, nullable=False, server_default="0"),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("triggered_by", sa.String(16), nullable=False),
        sa.Column("parent_id", NameType),
        sa.Column("lock_key", NameType),
        sa.Column("lock_wanted", NameType),
        sa.Column("lock_held", NameType),
        sa.Column("task_lock", NameType),
        sa.Column("waited", sa.Boolean, nullable=False, server_default="0"),
        sa.Column("is_awaited", sa.Boolean, nullable=False, server_default="0"),
        sa.Column("created_at", Moment, nullable=False),
        sa.Column("planned_at", Moment, nullable=False),
        sa.Column("missed_until", Moment),
        sa.Column("due_at", Moment, nullable=False),
        sa.Column("wake_at", Moment),
        sa.Column("expires_at", Moment),
        sa.Column("sender", sa.String(32)),
        sa.Column("queue", NameType),
        sa.Column("priority", sa.Integer),
        sa.Column("sent_at", Moment),
        sa.Column("resends", sa.Integer, nullable=False, server_default="0"),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("redeliveries", sa.Integer, nullable=False, server_default="0"),
        sa.Column("claim", sa.String(32)),
        sa.Column("worker_id", sa.String(32)),
        sa.Column("worker", NameType),
        sa.Column("task_retry_json", LongText),
        sa.Column("acks_late", sa.Boolean, nullable=False, server_default="0"),
        sa.Column("overdue_at", Moment),
        sa.Column("cancel_reason", LongText),
        sa.Column("started_at", Moment),
        sa.Column("finished_at", Moment),
        sa.Column("dead_at", Moment),
        sa.Column("reason", LongText),
        sa.Column("error", LongText),
        sa.Column("result_json", LongText),
        sa.Column("result_is_cut", sa.Boolean, nullable=False, server_default="0"),
    )
    index(runs, "dead_at", where="dead_at IS NOT NULL")
    index(runs, "id", unique=True)
    index(runs, "job", "instant", unique=True)
    index(runs, "job", "seq")
    index(runs, "lock_held", unique=True, where="lock_held IS NOT NULL")
    index(runs, "lock_wanted", where="lock_wanted IS NOT NULL")
    index(runs, "parent_id", where="parent_id IS NOT NULL")
    index(runs, "state", "expires_at", where="expires_at IS NOT NULL")
    index(runs, "state", "seq")
    index(runs, "task_lock", unique=True, where="task_lock IS NOT NULL")
    index(runs, "wake_at", where="wake_at IS NOT NULL")
    table(
        "attempts",
        sa.Column("run_id", NameType, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("claim", sa.String(32)),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("worker", NameType),
        sa.Column("started_at", Moment),
        sa.Column("finished_at", Moment),
        sa.Column("error", LongText),
        sa.Column("traceback", LongText),
        sa.Column("reason", LongText),
    )
    submit_keys = table(
        "submit_keys",
        sa.Column("name", NameType, primary_key=True),
        sa.Column("run_id", NameType, nullable=False),
    )
    index(submit_keys, "run_id")
    table(
        "replicas",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("name", NameType, nullable=False),
        sa.Column("app", NameType, nullable=False),
        sa.Column("started_at", Moment, nullable=False),
        sa.Column("seen_at", Moment, nullable=False),
        sa.Column("serving_since", Moment),
        sa.Column("clock_drift", sa.Double, nullable=False, server_default="0"),
        sa.Column("declared_json", LongText, nullable=False),
    )
    table(
        "workers",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("name", NameType, nullable=False),
        sa.Column("started_at", Moment, nullable=False),
        sa.Column("seen_at", Moment, nullable=False),
        sa.Column("alive_until", Moment, nullable=False),
        sa.Column("stopped", sa.Boolean, nullable=False, server_default="0"),
        sa.Column("is_kept", sa.Boolean, nullable=False, server_default="0"),
        sa.Column("report_json", LongText, nullable=False),
    )
    table(
        "queues",
        sa.Column("name", NameType, primary_key=True),
        sa.Column("tempus_seen_at", Moment),
        sa.Column("foreign_seen_at", Moment),
        sa.Column("unserved_since", Moment),
    )
    table(
        "alerts",
        sa.Column("kind", sa.String(32), primary_key=True),
        sa.Column("subject", NameType, primary_key=True),
        sa.Column("message", LongText, nullable=False),
        sa.Column("raised_at", Moment, nullable=False),
        sa.Column("raised_by", sa.String(32), nullable=False),
    )
    actions = table(
        "actions",
        sa.Column("seq", Serial, primary_key=True),
        sa.Column("at", Moment, nullable=False),
        sa.Column("actor", NameType, nullable=False),
        sa.Column("action", sa.String(32), nullable=False),
        sa.Column("job", NameType),
        sa.Column("run_id", NameType),
        sa.Column("detail", LongText),
    )
    index(actions, "at")
    index(actions, "job", "seq")
    index(actions, "run_id", where="run_id IS NOT NULL")
    table(
        "projects",
        sa.Column("name", NameType, primary_key=True),
        sa.Column("settings_json", LongText, nullable=False),
    )
    members = table(
        "members",
        sa.Column("person", NameType, primary_key=True),
        sa.Column("project", NameType, primary_key=True),
        sa.Column("role", sa.String(16), nullable=False),
        sa.Column("sees_data", sa.Boolean, nullable=False, server_default="0"),
    )
    index(members, "project")
    table(
        "api_keys",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("project", NameType),
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("created_at", Moment, nullable=False),
        sa.Column("created_by", NameType, nullable=False),
        sa.Column("expires_at", Moment),
    )

    store_id = sa.text(_RANDOM_ID.get(dialect, "left(md5(uuid()), 16)"))
    op.execute(state.delete())
    op.execute(state.insert().values(id=1, store_id=store_id, oldest_reader=1))
    op.execute(leader.delete())
    op.execute(leader.insert().values(id=1))
