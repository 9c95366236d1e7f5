"""Writes the usual claims and successes of many runs at once. What it passes over takes the longer way.

A batch passes over every row that someone else holds. So it holds up no run for another's sake, and cannot
deadlock. Repeating it changes nothing: `claims.claim` and `finishing.finish` then find it done.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from celery_tempus.db import precompiled
from celery_tempus.db.dialects.base import LOCK_TIMEOUT
from celery_tempus.db.json_rows import JsonRow, as_json
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.limits import claiming, run_limits
from celery_tempus.engine.runs import batch_statement, claims, outbox, runs, transitions
from celery_tempus.engine.runs.claims import ClaimRequest
from celery_tempus.engine.runs.outbox import OutboxRun
from celery_tempus.model.limit_keys import encode_limits
from celery_tempus.model.message import TaskMessage
from celery_tempus.model.outcome import Outcome


class Success(NamedTuple):
    """A claimed row whose attempt has succeeded, and the next step of its chain if that is to be leased."""

    row: Row
    outcome: Outcome
    next_step: OutboxRun | None = None


class Written(NamedTuple):
    """What a batch has changed, by the tokens of the claims."""

    claimed: dict[str, Row]
    ended: dict[str, outbox.Batch | None]  # with the next step, if that is now leased


class NotAll(Exception):
    """A batch of limited runs is rolled back, because some of them need a closer look or must wait."""


def takes_claim(request: ClaimRequest) -> bool:
    return not request.task_lock


def is_limited(request: ClaimRequest) -> bool:
    return bool(request.task_limits.limits_json or request.names_limits)


def takes_success(row: Row, outcome: Outcome) -> bool:
    """Whether, as far as the claimed row tells, the ending only needs counting, at its job or its join."""
    if not transitions.is_plain_success(row, outcome) or row.has_links is not False:
        return False
    is_counted_here = not (outcome.result_is_cut and row.result_use == "passed") and isinstance(row, JsonRow)
    return not row.workflow_id or is_counted_here


def write(
    tx: Tx, requests: Sequence[ClaimRequest], successes: Sequence[Success], waits: bool = False
) -> Written:
    """On PostgreSQL this is one statement, which needs no transaction.

    With `waits`, a batch of one waits for its rows. It locks them in the order that `finishing.finish` does.
    """
    assert not waits or len(requests) + len(successes) == 1
    return _write(tx, [each for each in requests if not is_limited(each)], successes, waits, False)


def write_limited(
    tx: Tx,
    requests: Mapping[ClaimRequest, TaskMessage | None],
    successes: Sequence[Success],
) -> Written:
    """Do the same in a transaction for runs with limits, which are counted once for all. Raises NotAll."""
    written = _write(tx, list(requests), successes, False, True)
    wanted = {}
    for request, message in requests.items():
        if row := written.claimed.get(request.token):
            wanted[row.seq] = run_limits.known_to_a_worker(tx, row, request.task_limits, None, message)
            if encode_limits(wanted[row.seq]) != row.limits_json:
                raise NotAll
    claiming.take_slots(tx, wanted)
    try:
        rates = claiming.confirm(tx, [limit for limits in wanted.values() for limit in limits], waits=False)
    except claiming.Busy:
        rates = None
    if rates is None:
        raise NotAll
    claiming.spend(tx, rates)
    return written


def _write(
    tx: Tx, requests: Sequence[ClaimRequest], successes: Sequence[Success], waits: bool, has_limits: bool
) -> Written:
    if tx.dialect.chains_updates:
        return _write_at_once(tx, requests, successes, waits, has_limits)
    if not waits:
        ids = [*(each.header.run_id for each in requests), *(each.row.id for each in successes)]
        free = runs.by_id(tx, ids, lock=True, skip_locked=True)
        names = {each.row.job for each in successes if each.row.job}
        busy = jobs.lock_or_pass(tx, names) if names else set()
        requests = [each for each in requests if each.header.run_id in free]
        successes = [each for each in successes if each.row.id in free and each.row.job not in busy]
    ended = [row.claim for row, outcome, _ in successes if transitions.succeed(tx, row, outcome)]
    rows = {each.token: claims.claim_ready(tx, each, has_limits) for each in requests}
    return Written({token: row for token, row in rows.items() if row}, dict.fromkeys(ended))


def _write_at_once(
    tx: Tx, requests: Sequence[ClaimRequest], successes: Sequence[Success], waits: bool, has_limits: bool
) -> Written:
    parts = batch_statement.Parts(
        claims=bool(requests),
        claims_of_steps=any(each.is_step for each in requests),
        successes=bool(successes),
        jobs=any(each.row.job for each in successes),
        joins=any(each.row.workflow_id for each in successes),
        next_steps=any(each.next_step for each in successes),
        limited_claims=has_limits and bool(requests),
        slots=any(each.row.limits_json for each in successes),
        waits=waits,
    )
    given: dict[str, Any] = {"now": tx.now}
    if requests:
        given["claims"] = as_json([_claim(tx, each) for each in requests])
    if successes:
        given["successes"] = as_json([_success(tx, each) for each in successes])
    if parts.next_steps:
        given["lease_ends"] = tx.now + outbox.PUBLISH_LEASE
    if waits:
        given["lock_timeout"] = f"{LOCK_TIMEOUT}s"
    claimed, ended = json.loads(precompiled.scalar(tx, batch_statement.build(tx.tables, parts), given))
    written = Written({row["claim"]: JsonRow(row) for row in claimed or ()}, {})
    for row, _, next_step in successes:
        if row.claim in (ended or ()):
            written.ended[row.claim] = next_step and outbox.Batch(tx.now, row.claim, [next_step])
            tx.after_commit.runs.append((row.id, "succeeded"))
            tx.after_commit.has_work |= bool(row.limits_json)  # its slots are free
    tx.after_commit.runs += [(row.id, "running") for row in written.claimed.values()]
    return written


def _claim(tx: Tx, request: ClaimRequest) -> dict[str, Any]:
    header = request.header
    which = {"id": header.run_id, "attempt": header.attempt, "is_sealed": header.is_sealed}
    return {**claims.columns_of(tx, request), **which, "started_at": None}


def _success(tx: Tx, success: Success) -> dict[str, Any]:
    row, outcome, next_step = success
    started_at: datetime = row.started_at
    finished_at = max(outcome.ended_at or tx.now, started_at)
    return {
        "seq": row.seq,
        "claim": row.claim,
        "result_json": outcome.result,
        "result_is_cut": outcome.result_is_cut,
        "finished_at": finished_at,
        "seconds": (finished_at - started_at).total_seconds(),
        **({"next_seq": next_step.seq, "next_call_json": next_step.call_json} if next_step else {}),
    }
