"""RedBeat's entries as jobs."""

from __future__ import annotations

import json
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

import redis
from celery.schedules import crontab
from redis.backoff import NoBackoff
from redis.retry import Retry

from celery_tempus.db.dialects import CONNECT_TIMEOUT
from celery_tempus.db.transaction import chunks
from celery_tempus.errors import InvalidInput
from celery_tempus.model.fields import listed
from celery_tempus.model.text import describe_error
from celery_tempus.schedules import At, RRule, get_zone
from celery_tempus.schedules.rrule_text import FREQUENCIES, WEEKDAYS
from celery_tempus.sources.importers.import_batch import ImportBatch

# dateutil's numbers for the frequencies that have a fixed length.
_RRULE_UNITS = {2: "weeks", 3: "days", 4: "hours", 5: "minutes", 6: "seconds"}
_NOT_A_URL = (
    "The source is not a Redis URL such as redis://:password@host:6379/0. "
    "In a password, write / ? # and @ as %2F %3F %23 and %40."
)


def gather(batch: ImportBatch, source: str, zone: str | None = None, key_prefix: str | None = None) -> None:
    """Add the entries of the Redis at `source` to the batch."""
    if key_prefix is None:
        key_prefix = batch.app.conf.get("redbeat_key_prefix") or "redbeat:"
    hashes, static = _read(source, key_prefix)
    readers = {name: partial(_job, batch, stored, zone) for name, stored in hashes.items()}
    batch.add_entries(readers, static)
    if not zone and not batch.app.conf.timezone:
        batch.notices.append(
            f"RedBeat stores no zone, so crontabs are read in {batch.zone}. "
            "Give -A or --timezone for another."
        )


def _read(source: str, prefix: str) -> tuple[dict[str, Any], set[str]]:
    """Each entry's definition and meta, and the names that came from `beat_schedule`."""
    client = _client(source)
    hashes: dict[str, Any] = {}
    try:
        with client:
            keys = [key for key, _ in client.zscan_iter(f"{prefix}:schedule", count=1000)]
            for chunk in chunks(sorted(keys), 500):
                pipeline = client.pipeline(transaction=False)
                for key in chunk:
                    pipeline.hmget(key, "definition", "meta")
                names = (key.removeprefix(prefix) for key in chunk)
                hashes.update(zip(names, pipeline.execute(raise_on_error=False), strict=True))
            static = set(client.sscan_iter(f"{prefix}:statics", count=1000))
    except (redis.RedisError, OSError, TypeError, ValueError) as error:
        cause, password = describe_error(error), unquote(urlsplit(source).password or "")
        cause = cause.replace(password, "***") if password else cause
        raise InvalidInput(f"The source Redis cannot be read: {cause}") from None
    if not hashes:
        raise InvalidInput(
            f"The source has no RedBeat entries under {prefix!r}. Check its database number and --key-prefix."
        )
    return hashes, static


def _client(source: str) -> Any:
    try:
        parts = urlsplit(source)
        # Part of an unescaped password would be taken for the host, and be named in an error.
        if "@" not in parts.path + parts.query + parts.fragment:
            return redis.Redis.from_url(
                source,
                decode_responses=True,
                encoding_errors="replace",
                socket_timeout=CONNECT_TIMEOUT,
                socket_connect_timeout=CONNECT_TIMEOUT,
                retry=Retry(NoBackoff(), 0),
            )
    except (ValueError, TypeError):
        pass
    raise InvalidInput(_NOT_A_URL)


def _job(batch: ImportBatch, stored: Any, zone: str | None) -> tuple[dict[str, Any], str | None]:
    if isinstance(stored, Exception) or not stored[0]:
        raise ValueError("it is in RedBeat's schedule but has no definition")
    try:
        entry, meta = (json.loads(text or "{}", object_hook=_revived) for text in stored)
    except json.JSONDecodeError as error:
        raise ValueError(f"its entry is not JSON: {error}") from None
    last_run_at = meta.get("last_run_at")
    schedule, timing = _timing(batch, entry["schedule"], last_run_at)
    fields = batch.call_and_schedule(
        entry["task"], schedule, entry.get("args"), entry.get("kwargs"), entry.get("options")
    )
    fields.update(timing, timezone=zone)
    if not entry.get("enabled", True):
        fields["paused"] = True
    overdue = batch.overdue(fields, last_run_at)
    return fields, "(paused: a one-off that has already run)" if timing.get("paused") else overdue


def _timing(batch: ImportBatch, data: Any, last_run_at: datetime | None) -> tuple[Any, dict[str, Any]]:
    kind = data.pop("__type__", None) if isinstance(data, dict) else None
    if kind == "crontab":
        return crontab(**data), {}
    if kind == "rrule":
        return _rrule(data, last_run_at)
    if kind != "interval":
        raise ValueError(f"schedule: its type {kind!r} is not interval, crontab or rrule")
    if data.get("relative"):
        raise ValueError("schedule: a relative interval works only in beat_schedule; or write it as cron")
    interval = timedelta(seconds=data["every"])
    return interval, {"starts_at": last_run_at and batch.phase(last_run_at, interval)}


def _rrule(rule: dict[str, Any], last_run_at: datetime | None) -> tuple[Any, dict[str, Any]]:
    """Convert an rrule. RedBeat starts it at a fixed offset from UTC, so its days have a fixed length."""
    parts = [name for name, value in rule.items() if name.startswith("by") and value not in (None, [])]
    if parts or (rule["freq"] not in _RRULE_UNITS and rule.get("count") != 1):
        offset = timezone(timedelta(minutes=rule.get("dtstart_tz") or 0))
        return RRule(_rule_text(rule, parts), datetime.fromtimestamp(rule["dtstart"], offset)), {}
    start = datetime.fromtimestamp(rule["dtstart"], timezone.utc)
    ends = [datetime.fromtimestamp(rule["until"], timezone.utc)] if rule.get("until") else []
    if rule.get("count") == 1:
        has_run = bool(last_run_at and last_run_at >= start)
        return At(start), {"paused": has_run or None, "ends_at": min(ends, default=None)}
    interval = timedelta(**{_RRULE_UNITS[rule["freq"]]: rule.get("interval") or 1})
    if rule.get("count"):
        ends.append(start + interval * (rule["count"] - 1))
    return interval, {"starts_at": start, "ends_at": min(ends, default=None)}


def _rule_text(rule: dict[str, Any], by_parts: list[str]) -> str:
    """Write the arguments of dateutil's `rrule` as the text of RFC 5545."""

    def weekday(value: Any) -> str:
        return WEEKDAYS[value["wkday"] if isinstance(value, dict) else value]

    parts = {"freq": FREQUENCIES[rule["freq"]], "count": rule.get("count")}
    if rule.get("interval") != 1:
        parts["interval"] = rule.get("interval")
    if rule.get("until"):
        parts["until"] = f"{datetime.fromtimestamp(rule['until'], timezone.utc):%Y%m%dT%H%M%SZ}"
    if rule.get("wkst") is not None:
        parts["wkst"] = weekday(rule["wkst"])
    for name in by_parts:
        values = listed(rule[name])
        if name == "byweekday":
            parts["byday"] = ",".join(map(weekday, values))
        else:
            parts[name] = ",".join(map(str, values))
    return ";".join(f"{name.upper()}={value}" for name, value in parts.items() if value is not None)


def _revived(data: dict[str, Any]) -> Any:
    if data.get("__type__") != "datetime":
        return data
    parts = {key: value for key, value in data.items() if key not in ("__type__", "timezone")}
    zone = data.get("timezone", "UTC")
    return datetime(
        **parts, tzinfo=get_zone(zone) if isinstance(zone, str) else timezone(timedelta(seconds=zone))
    )
