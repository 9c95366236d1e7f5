"""Reads the ledger and the tables into the checker's records, with plain SQL."""

from datetime import timezone

import sqlalchemy as sa

from tests.chaos import workflows
from tests.chaos.records import UNFINISHED, Attempt, Body, Message, Row, grouped


def read_bodies(ledger, rows):
    """A body that was not claimed knows only its run's id, so its row tells what it was for."""
    told = {row.id: {"job": row.job, "trigger": row.trigger, "instant": row.instant} for row in rows}
    unknown = {"job": None, "trigger": None, "instant": None}
    bodies = []
    lines = (line for line in ledger if "token" in line)
    for start, *rest in grouped(lines, lambda line: line["token"]).values():
        if start["event"] != "start":
            raise AssertionError(f"The ledger has no start line for {start}")
        last = rest[-1] if rest else start
        copied = {name: start[name] for name in ("attempt", "worker", "version", "is_redelivered")}
        copied |= start["claim"] or {**told.get(start["task_id"], unknown), "is_claimed": False}
        times = {"began": start["time"], "last_seen": last["time"]}
        bodies.append(Body(run=start["task_id"], outcome=last.get("outcome"), **copied, **times))
    return bodies


def is_sealed(line):
    return line["options"]["content_type"] != "application/json"


def read_messages(lines, place_of_pid):
    messages = []
    for line in sorted(lines, key=lambda line: line["time"]):
        headers, queue = line["options"]["headers"], line["options"]["routing_key"]
        sender = place_of_pid.get(line["pid"], "a worker")
        messages.append(
            Message(headers["id"], headers["retries"] + 1, queue, is_sealed(line), sender, line["time"])
        )
    return messages


def count_unfinished(engine):
    runs = sa.table("tempus_runs", sa.column("state"))
    with engine.connect() as connection:
        return connection.scalar(sa.select(sa.func.count()).where(runs.c.state.in_(UNFINISHED)))


def read_rows(engine):
    with engine.connect() as connection:
        runs, attempts = (
            connection.execute(sa.Table(name, sa.MetaData(), autoload_with=connection).select()).all()
            for name in ("tempus_runs", "tempus_attempts")
        )
    attempts_of = grouped(attempts, lambda attempt: attempt.run_id)
    return [
        _row(run, attempts_of[run.id])
        for run in sorted(runs, key=lambda run: run.seq)
        if not workflows.is_ours(run)
    ]


def _row(run, recorded):
    attempts = {attempt.number: _attempt(attempt.number, attempt) for attempt in recorded}
    if run.state == "succeeded":  # that attempt is told by the run's own row
        attempts.setdefault(run.attempt, _attempt(run.attempt, run))
    return Row(
        id=run.id,
        job=run.job,
        state=run.state,
        trigger=run.triggered_by,
        instant=_seconds(run.planned_at),
        created=_seconds(run.created_at),
        finished=_seconds(run.finished_at),
        attempt=run.attempt,
        attempts=tuple(attempts.values()),
        missed_until=_seconds(run.missed_until),
        parent=run.parent_id,
        reason=run.reason or run.error,
    )


def _attempt(number, row):
    return Attempt(number, row.state, row.worker, _seconds(row.started_at), _seconds(row.finished_at))


def _seconds(moment):
    return moment and moment.replace(tzinfo=timezone.utc).timestamp()
