"""What 0.2.0 needs. It only adds, so 0.1.0 keeps working on the migrated store during a deploy."""

from typing import Any

import sqlalchemy as sa
from alembic import context, op

from celery_tempus.db.types import MYSQL_TABLE, LongText, Moment, NameType, Serial, only_where

revision = "0002"
down_revision = "0001"

_STATE_AGREES = (
    "({0}state IN ('pending', 'queued') AND {0}finished_at IS NULL)"
    " OR ({0}state = 'running' AND {0}started_at IS NOT NULL AND {0}finished_at IS NULL)"
    " OR ({0}state IN ('sent', 'succeeded', 'failed', 'timeout', 'lost', 'skipped', 'missed', 'cancelled')"
    " AND {0}finished_at IS NOT NULL)"
)


def upgrade() -> None:
    _add_columns("state", sa.Column("pruned_before", Moment))
    _add_columns(
        "jobs",
        sa.Column("held_by", sa.String(16)),
        sa.Column("held_for", LongText),
        sa.Column("held_by_run", NameType),
        sa.Column("has_runs_until", Moment),
        sa.Column("one_shots_done", LongText),
    )
    _add_columns(
        "jobs",
        sa.Column("held_until", Moment),
        sa.Column("calendar_position", LongText),
        sa.Column("deadline_of", Moment),
        sa.Column("deadline_at", Moment),
        sa.Column("missed_instant", Moment),
        sa.Column("missed_deadline", Moment),
        sa.Column("alert_after_failures", sa.Integer),
        sa.Column("version_salt", sa.String(36)),
    )
    _add_index("jobs", "in_code", where="in_code = true")
    for column in ("held_until", "deadline_at", "missed_instant", "owed_since", "last_planned_at"):
        _add_index("jobs", column, where=f"{column} IS NOT NULL")
    _add_columns(
        "runs",
        sa.Column("sealed_at", Moment),
        _counter("always_sealed", sa.Boolean),
        sa.Column("plain_attempt", sa.Integer),
        sa.Column("earlier_senders", LongText),
        _counter("vanished", sa.Integer),
        sa.Column("message_json", LongText),
        sa.Column("has_links", sa.Boolean),
        _counter("is_postponed", sa.Boolean),
        sa.Column("handled_as", sa.String(16)),
        sa.Column("error_type", NameType),
        sa.Column("error_place", NameType),
    )
    _add_columns("actions", sa.Column("runs", sa.Integer))
    _check_states()
    _add_limits()
    _add_what_runs_report()
    _add_columns("runs", sa.Column("submit_key", NameType), sa.Column("prune_at", Moment))
    _add_index("runs", "prune_at", where="prune_at IS NOT NULL")
    _add_index("runs", "submit_key", "seq", where="submit_key IS NOT NULL")
    _add_columns("submit_keys", sa.Column("waiting_since", Moment))
    _add_columns("jobs", sa.Column("tags", LongText))
    _add_table(
        "job_tags", sa.Column("tag", NameType, primary_key=True), sa.Column("job", NameType, primary_key=True)
    )
    _add_index("job_tags", "job")
    _add_columns("workers", _counter("can_unseal", sa.Boolean))
    _add_columns("queues", sa.Column("unsealer_seen_at", Moment), sa.Column("untracked_at", Moment))
    _add_columns(
        "state",
        sa.Column("app", NameType),
        sa.Column("standing_by", LongText),
        sa.Column("standing_by_at", Moment),
    )
    _add_columns("replicas", sa.Column("refused_json", LongText), sa.Column("broker_error", LongText))
    _add_table(
        "notifications",
        sa.Column("seq", Serial, primary_key=True),
        sa.Column("channel", sa.String(16), nullable=False),
        sa.Column("subject", NameType, nullable=False),
        sa.Column("body_json", LongText),
        sa.Column("created_at", Moment, nullable=False),
        sa.Column("due_at", Moment, nullable=False),
        _counter("tries", sa.Integer),
        _counter("steps_done", sa.Integer),
    )
    _add_index("notifications", "channel", "seq")
    _add_index("notifications", "subject")
    _add_table(
        "commits",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("at", Moment, nullable=False),
        _counter("was_made", sa.Boolean),
    )
    _add_index("commits", "at")
    _add_workflows()


def _add_what_runs_report() -> None:
    _add_columns("runs", sa.Column("trace_json", LongText))
    _add_table(
        "outputs",
        sa.Column("run_id", NameType, primary_key=True),
        sa.Column("attempt", sa.Integer, primary_key=True, autoincrement=False),
        _counter("version", sa.BigInteger),
        sa.Column("progress_json", LongText),
        sa.Column("log", LongText),
        _counter("line_count", sa.BigInteger),
    )
    _add_table(
        "histograms",
        sa.Column("name", sa.String(16), primary_key=True),
        sa.Column("task", NameType, primary_key=True),
        sa.Column("up_to_ms", sa.BigInteger, primary_key=True, autoincrement=False),
        _counter("attempts", sa.BigInteger),
        _counter("seconds", sa.Double),
        sa.Column("created_at", Moment, nullable=False),
    )
    _add_periodic_tasks()


def _add_periodic_tasks() -> None:
    _add_columns("jobs", sa.Column("runs_written_back", sa.BigInteger))
    _add_columns("replicas", sa.Column("row_problems_json", LongText))
    _add_columns("state", sa.Column("left_periodic_tasks_at", Moment))
    # Whoever has used 0.1.0 has moved out of django-celery-beat's rows, at the latest with the newest job.
    columns: Any = map(sa.column, ("left_periodic_tasks_at", "beat_seen_at"))
    state = sa.table(_prefixed("state"), *columns, schema=_schema())
    jobs = sa.table(_prefixed("jobs"), sa.column("created_at"), schema=_schema())
    newest = sa.select(sa.func.max(jobs.c.created_at)).scalar_subquery()
    op.execute(state.update().values(left_periodic_tasks_at=sa.func.coalesce(newest, state.c.beat_seen_at)))


def _add_limits() -> None:
    _add_columns("runs", sa.Column("limits_json", LongText))
    _add_table(
        "limits",
        sa.Column("name", NameType, primary_key=True),
        sa.Column("declared_json", LongText, nullable=False),
        sa.Column("set_json", LongText),
        sa.Column("per_json", LongText),
        _counter("is_declared", sa.Boolean),
        sa.Column("changed_at", Moment, nullable=False),
    )
    _add_table(
        "limit_declarations",
        sa.Column("owner", NameType, primary_key=True),
        sa.Column("limit_name", NameType, primary_key=True),
        sa.Column("terms", NameType, nullable=False),
        sa.Column("per_json", LongText, nullable=False),
    )
    _add_index("limit_declarations", "limit_name", "terms")
    _add_table(
        "limited_tasks",
        sa.Column("task", NameType, primary_key=True),
        sa.Column("limits_json", LongText, nullable=False),
        sa.Column("parameters_json", LongText),
        sa.Column("seen_at", Moment, nullable=False),
    )
    _add_table("limit_locks", sa.Column("number", sa.Integer, primary_key=True, autoincrement=False))
    _add_table(
        "limit_slots",
        sa.Column("seq", Serial, primary_key=True),
        sa.Column("run_seq", sa.BigInteger, nullable=False),
        sa.Column("limit_name", NameType, nullable=False),
        sa.Column("limit_key", NameType, nullable=False),
        sa.Column("phase", sa.String(16), nullable=False),
        sa.Column("route", sa.String(32), nullable=False),
        sa.Column("at", Moment, nullable=False),
    )
    _add_index("limit_slots", "run_seq")
    _add_index("limit_slots", "limit_key")
    _add_index("limit_slots", "phase", "seq")
    _add_table(
        "limit_starts",
        sa.Column("seq", Serial, primary_key=True),
        sa.Column("limit_key", NameType, nullable=False),
        sa.Column("at", Moment, nullable=False),
        sa.Column("until", Moment, nullable=False),
    )
    _add_index("limit_starts", "limit_key", "at")
    _add_index("limit_starts", "until")
    _add_table(
        "limit_lines",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("kind", sa.String(32), nullable=False),
        sa.Column("route", sa.String(32), nullable=False),
        sa.Column("limits_json", LongText, nullable=False),
        sa.Column("blocked_by", NameType, nullable=False),
        sa.Column("limit_name", NameType, nullable=False),
        sa.Column("oldest", sa.BigInteger, nullable=False),
    )
    _add_index("limit_lines", "blocked_by", "oldest")
    _add_table(
        "limit_waits",
        sa.Column("run_seq", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("line", sa.String(32), nullable=False),
    )
    _add_index("limit_waits", "line", "run_seq")
    _add_table(
        "limit_timers",
        sa.Column("limit_key", NameType, primary_key=True),
        sa.Column("limit_name", NameType, nullable=False),
        sa.Column("at", Moment, nullable=False),
        sa.Column("set_at", Moment, nullable=False),
    )
    _add_index("limit_timers", "at")


def _add_workflows() -> None:
    def flags(*names: str) -> list[sa.Column[Any]]:
        return [_counter(name, sa.Boolean) for name in names]

    _add_columns(
        "runs",
        sa.Column("workflow_id", NameType),
        sa.Column("workflow_job", NameType),
        sa.Column("result_use", sa.String(8)),
        *flags("has_steps", "awaits_steps"),
    )
    _add_index("runs", "workflow_id", "seq", where="workflow_id IS NOT NULL")
    _add_table(
        "canvases",
        sa.Column("seq", Serial, primary_key=True),
        sa.Column("run_id", NameType, nullable=False),
        sa.Column("workflow_id", NameType, nullable=False),
        sa.Column("todo_in", NameType),
        sa.Column("built", sa.Integer),
        sa.Column("swept", sa.Integer),
        sa.Column("result_use", sa.String(8)),
        sa.Column("resumes", NameType),
        *flags("is_large", "is_counted", "awaits_its_turn", "is_over"),
        sa.Column("stop_reason", LongText),
        sa.Column("damage", LongText),
        sa.Column("trace_json", LongText),
        sa.Column("failed_run", NameType),
        sa.Column("job", NameType),
        sa.Column("planned_at", Moment),
        sa.Column("size", sa.Integer),
        sa.Column("open_since", Moment),
        sa.Column("wake_at", Moment),
        sa.Column("timeout", sa.Double),
        sa.Column("timeout_at", Moment),
        *flags("has_started", "has_timed_out"),
        sa.Column("defaults_json", LongText),
        sa.Column("corrections_json", LongText),
        sa.Column("exception_json", LongText),
        sa.Column("outline_json", LongText),
    )
    _add_index("canvases", "run_id", unique=True)
    _add_index("canvases", "workflow_id")
    for column in ("todo_in", "open_since", "wake_at"):
        _add_index("canvases", column, where=f"{column} IS NOT NULL")
    _add_table(
        "steps",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("kind", sa.String(8), nullable=False),
        sa.Column("run_id", NameType),
        sa.Column("waits_at", sa.BigInteger),
        sa.Column("target", sa.BigInteger, nullable=False),
        *flags("takes_result", "is_fed", "is_counted"),
        sa.Column("cause", sa.BigInteger),
        *flags("is_failure", "is_cut"),
        sa.Column("value_json", LongText),
        sa.Column("exception_json", LongText),
    )
    _add_index("steps", "run_id", where="run_id IS NOT NULL")
    _add_index("steps", "waits_at", "id", where="waits_at IS NOT NULL")
    _add_index("steps", "target")
    _add_table(
        "joins",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("waiting", sa.Integer, nullable=False),
        _counter("is_list", sa.Boolean),
        _counter("size", sa.BigInteger),
        sa.Column("cause", sa.BigInteger),
        _counter("is_failure", sa.Boolean),
        sa.Column("due_in", NameType),
    )
    _add_index("joins", "due_in", where="due_in IS NOT NULL")


def _check_states() -> None:
    """Refuse a run whose state is unknown, or disagrees with its times."""
    runs, name = _prefixed("runs"), _prefixed("runs_state_agrees")
    if op.get_context().dialect.name == "sqlite":  # which must rebuild a table to give it a CHECK
        for suffix, event in (("insert", "INSERT"), ("update", "UPDATE OF state, started_at, finished_at")):
            op.execute(
                f'CREATE TRIGGER "{name}_{suffix}" BEFORE {event} ON "{runs}" '
                f"WHEN NOT ({_STATE_AGREES.format('NEW.')}) "
                f"BEGIN SELECT RAISE(ABORT, 'constraint failed: {name}'); END"
            )
        return
    present = sa.inspect(op.get_bind()).get_check_constraints(runs, _schema()) if _may_be_half_done() else []
    if name not in {found["name"] for found in present}:
        # NOT VALID spares PostgreSQL reading the history under an exclusive lock. New writes are checked.
        condition = _STATE_AGREES.format("")
        op.create_check_constraint(name, runs, condition, schema=_schema(), postgresql_not_valid=True)


def _counter(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default="0")


def _prefixed(table: str) -> str:
    return f"{context.config.attributes['prefix']}{table}"


def _schema() -> str | None:
    """Alembic's ALTER TABLE does not follow `schema_translate_map`."""
    if context.is_offline_mode():
        return None
    schema: str | None = op.get_bind().get_execution_options().get("schema_translate_map", {}).get(None)
    return schema


def _may_be_half_done() -> bool:
    """MySQL commits each statement, so a migration that was killed halfway must be able to go on."""
    return op.get_context().dialect.name in ("mysql", "mariadb") and not context.is_offline_mode()


def _add_columns(table: str, *columns: sa.Column[Any]) -> None:
    name = _prefixed(table)
    present = sa.inspect(op.get_bind()).get_columns(name, _schema()) if _may_be_half_done() else []
    for column in columns:
        if column.name not in {found["name"] for found in present}:
            op.add_column(name, column, schema=_schema())


def _add_table(table: str, *columns: sa.Column[Any]) -> None:
    op.create_table(_prefixed(table), *columns, if_not_exists=True, **MYSQL_TABLE)


def _add_index(table: str, *columns: str, unique: bool = False, where: str | None = None) -> None:
    on = _prefixed(table)
    name = f"{on}_{'_'.join(columns)}"[:63]
    if not (_may_be_half_done() and sa.inspect(op.get_bind()).has_index(on, name, _schema())):
        op.create_index(name, on, columns, unique=unique, **only_where(where))
