"""The commonest ending, at the least cost: a success that no link follows and no other run waits for."""

from __future__ import annotations

from typing import Any

from sqlalchemy import bindparam, null, select

from celery_tempus.db.prebuilt import NOW, prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.runs import endings
from celery_tempus.model.outcome import Outcome


def is_simple(row: Row, outcome: Outcome) -> bool:
    is_success = outcome.state == "succeeded" and outcome.retry_in is None and outcome.reason is None
    return is_success and not row.waited and '"then"' not in row.call_json


@prebuilt
def _statement(tables: Tables, with_job: bool) -> Any:
    runs, jobs = tables.runs, tables.jobs
    c = runs.c
    is_ours = (
        c.seq == bindparam("run_seq"),
        c.state + "" == "running",
        c.claim == bindparam("token"),
        ~c.is_awaited,
    )
    ended = (
        runs.update()
        .where(*is_ours)
        .values(
            **dict.fromkeys((*endings.RELEASED, "expires_at", "error"), null()),
            state="succeeded",
            finished_at=NOW,
            result_json=bindparam("result"),
            result_is_cut=bindparam("is_cut"),
        )
    )
    if not with_job:
        return ended
    run = ended.returning(c.job).cte("ended")
    counted = jobs.update().where(jobs.c.name == run.c.job).values(endings.counted(jobs, "succeeded"))
    return select(run.c.job).add_cte(counted.cte("counted"))


def succeed(tx: Tx, row: Row, outcome: Outcome) -> bool:
    """End the claimed `row`, or leave it to `finishing.finish`. Needs a transaction, except on PostgreSQL."""
    now = max(tx.now, row.started_at)
    seconds = (now - row.started_at).total_seconds()
    given = {
        "run_seq": row.seq,
        "token": row.claim,
        "result": outcome.result,
        "is_cut": outcome.result_is_cut,
        "now": now,
    }
    if tx.dialect.chains_updates:
        is_done = bool(tx.all(_statement(tx.tables, True), {**given, "number": 1, "seconds": seconds}))
    else:
        is_done = bool(tx.execute(_statement(tx.tables, False), given).rowcount)
        if is_done and row.job:
            endings.count(tx, row.job, "succeeded", 1, seconds)
    if is_done:
        tx.after_commit.runs.append((row.id, "succeeded"))
    return is_done
