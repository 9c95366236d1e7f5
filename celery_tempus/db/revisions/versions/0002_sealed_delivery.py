"""What 0.2.0 needs. It only adds, so 0.1.0 keeps working on the migrated store during a deploy."""

from typing import Any

import sqlalchemy as sa
from alembic import context, op

from celery_tempus.db.types import MYSQL_TABLE, LongText, Moment, NameType, Serial, only_where

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_columns("state", sa.Column("pruned_before", Moment))
    _add_columns(
        "jobs",
        sa.Column("held_by", sa.String(16)),
        sa.Column("held_for", LongText),
        sa.Column("has_runs_until", Moment),
        sa.Column("one_shots_done", LongText),
    )
    _add_columns(
        "runs",
        sa.Column("sealed_at", Moment),
        sa.Column("plain_attempt", sa.Integer),
        _counter("vanished", sa.Integer),
        sa.Column("message_json", LongText),
    )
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
        "owed",
        sa.Column("seq", Serial, primary_key=True),
        sa.Column("channel", sa.String(16), nullable=False),
        sa.Column("subject", NameType, nullable=False),
        sa.Column("body_json", LongText),
        sa.Column("created_at", Moment, nullable=False),
        sa.Column("due_at", Moment, nullable=False),
        _counter("tries", sa.Integer),
        _counter("steps_done", sa.Integer),
    )
    _add_index("owed", "channel", "seq")
    _add_index("owed", "subject")
    _add_table(
        "commits",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("at", Moment, nullable=False),
        _counter("was_made", sa.Boolean),
    )
    _add_index("commits", "at")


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
    name = f"{on}_{'_'.join(columns)}"
    if not (_may_be_half_done() and sa.inspect(op.get_bind()).has_index(on, name, _schema())):
        op.create_index(name, on, columns, unique=unique, **only_where(where))
