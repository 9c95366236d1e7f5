"""Column types that behave alike on every database. Revisions use them too, so they never change."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any

from sqlalchemy import BigInteger, DateTime, Dialect, Integer, String, Text, TypeDecorator, text
from sqlalchemy.dialects import mysql

# A binary collation keeps names case-sensitive.
MYSQL_TABLE: dict[str, Any] = {
    f"{dialect}_{option}": value
    for dialect in ("mysql", "mariadb")
    for option, value in {"engine": "InnoDB", "charset": "utf8mb4", "collate": "utf8mb4_bin"}.items()
}

NameType = String(200).with_variant(String(200, collation="C"), "postgresql")
LongText = Text().with_variant(mysql.LONGTEXT(), "mysql", "mariadb")
Serial = BigInteger().with_variant(Integer(), "sqlite")

# Stands for a stored time that is no time. It is long past, so a row that it schedules gets looked at.
UNREADABLE = datetime(1000, 1, 1, tzinfo=timezone.utc)


class Moment(TypeDecorator[datetime]):
    """An aware datetime, stored as UTC without a zone so that no session setting can shift it."""

    impl = DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql", "mariadb")
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return None if value is None else value.astimezone(timezone.utc).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return None if value is None else value.replace(tzinfo=timezone.utc)

    def result_processor(self, dialect: Dialect, coltype: Any) -> Callable[[Any], datetime | None]:
        """SQLite takes any text for a time, and MySQL a zero date. One such row must not fail a query."""
        parse = self.impl_instance.dialect_impl(dialect).result_processor(dialect, coltype)

        @lru_cache(maxsize=256)  # the rows of a burst share their times
        def tolerant(value: Any) -> datetime | None:
            try:
                # Django's connection to SQLite has parsed it already.
                parsed = parse(value) if parse and not isinstance(value, datetime) else value
                return self.process_result_value(parsed, dialect)
            except (TypeError, ValueError):
                return UNREADABLE

        return tolerant


def only_where(condition: str | None) -> dict[str, Any]:
    """Leave other rows out of an index. MySQL cannot, and gives the same answers from a larger one."""
    return {"postgresql_where": text(condition), "sqlite_where": text(condition)} if condition else {}
