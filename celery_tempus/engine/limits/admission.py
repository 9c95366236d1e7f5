"""Admission: whether a due run may start now. Overlap, singletons and limits are decided only here.

A run is admitted before it is published. It keeps its lock until it ends, and its slots for one attempt.
Its claim checks again, since a message can outlive a turn. So a new reason to wait joins
`admit`, `admit_claim` and the shortcut of each.

Overlap is also judged as a run is planned, by `judge_planned`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, FromClause, literal_column, select

from celery_tempus.db.planner_hints import unindexed
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.limits import allowances, claiming, lines, locks, run_limits, slots
from celery_tempus.engine.runs import cancelling, finishing, runs, transitions
from celery_tempus.engine.runs.new_runs import NewRun, lock_of, not_run, without_arguments
from celery_tempus.model.call import Call, call_of, decode_call
from celery_tempus.model.limit_keys import RunLimit, TaskLimits, encode_limits
from celery_tempus.model.message import TaskMessage
from celery_tempus.model.overlap import in_the_way, is_delayed, time_is_up, under_way
from celery_tempus.model.run import UNFINISHED
from celery_tempus.model.text import stamp
from celery_tempus.model.timing import Timing

_ASK_AGAIN = timedelta(milliseconds=100)


class Admitted(NamedTuple):
    """What `admit` has decided."""

    runs: list[Row]  # those of the given runs that may be published now
    woken: list[int]  # the `seq` of others that had waited for a limit, and now may be too
    limited: set[int]  # those of the given runs that must be sealed for their limits


def admit(tx: Tx, due: Sequence[Row], keys: Collection[RunLimit] = ()) -> Admitted:
    """Decide which of these locked runs may be published now. The others wait, or are skipped.

    `keys` are those of limits that may have room again.
    """
    delayed = [row for row in due if _is_delayed_and_unjudged(row)]
    found = locks.lines(tx, {row.lock_key for row in delayed})
    out = {seq for row in delayed for seq in _judge_overlap(tx, row, found.get(row.lock_key, []))}
    return _apply_limits(tx, locks.acquire(tx, [row for row in due if row.seq not in out]), keys)


def _apply_limits(tx: Tx, rows: list[Row], keys: Collection[RunLimit]) -> Admitted:
    has_offer = {slot.run_seq for slot in slots.held_by(tx, (row.seq for row in rows if row.limits_json))}
    # One with a `sender` may have been published, which only publishing can find out.
    # A workflow has no body, so its limits hold for its steps.
    asking = {row.seq: row for row in rows if row.seq not in has_offer and not (row.sender or row.has_steps)}
    limits = run_limits.known_to_the_store(tx, list(asking.values()))
    if not (limits or keys):
        return Admitted(rows, [], set())
    # A limit that someone keeps locked delays only its own runs.
    busy = allowances.lock_or_pass(tx, {each.name for own in (keys, *limits.values()) for each in own})
    later = {seq for seq, own in limits.items() if any(each.name in busy for each in own)}
    runs.update(tx, [asking[seq] for seq in later], wake_at=tx.now + _ASK_AGAIN)
    rows = [row for row in rows if row.seq not in later]
    limits = {seq: own for seq, own in limits.items() if seq not in later}
    arrivals = [
        lines.Arrival(seq, run_limits.route_of(asking[seq]), own, _is_first_try(asking[seq]))
        for seq, own in limits.items()
    ]
    offered = lines.advance(tx, arrivals, [key for key in keys if key.name not in busy])
    woken = [row for row in offered if row.seq not in limits]
    runs.update(tx, woken, wake_at=tx.now)
    tx.after_commit.has_work |= bool(woken)
    waiting = limits.keys() - {row.seq for row in offered}
    tx.update_each(
        tx.tables.runs,
        [
            {"seq": seq, **_limited(asking[seq], own), "waited": asking[seq].waited or seq in waiting}
            for seq, own in limits.items()
        ],
    )
    runs.update(tx, [asking[seq] for seq in waiting], wake_at=None)
    limited = {seq for seq, own in limits.items() if run_limits.needs_claim(own)}
    return Admitted([row for row in rows if row.seq not in waiting], [row.seq for row in woken], limited)


def _is_first_try(row: Row) -> bool:
    return bool(row.attempt == 1 and not row.waited)


def _limited(row: Row, limits: Sequence[RunLimit]) -> dict[str, Any]:
    """Return the columns of a run that has these limits."""
    is_sealed = bool(row.always_sealed) or run_limits.needs_claim(limits)
    plain_attempt = None if is_sealed else row.plain_attempt
    return {"limits_json": encode_limits(limits), "always_sealed": is_sealed, "plain_attempt": plain_attempt}


def admit_new(run: NewRun) -> NewRun:
    """The shortcut of `admit`, for a run without limits: its row is inserted with its lock, or refused."""
    run["lock_held"] = run["lock_key"]
    return run


def admit_claim(
    tx: Tx, row: Row, task_lock: str | None, task: TaskLimits, message: TaskMessage | None
) -> list[RunLimit] | None:
    """Return the limits to confirm if a worker may claim this locked run. If not, it ends or waits."""
    # A run gives its lock up when it is `sent`, and another may have taken it since.
    if row.lock_key and not row.lock_held and (holder := locks.holder(tx, row.lock_key)):
        if row.state == "sent" and row.triggered_by == "schedule" and row.attempt == 1 and _skips(row):
            finishing.skip(tx, row, "skipped", f"Run {holder} was still unfinished.")
        else:
            transitions.send_again(tx, [row], waited=True)
        return None
    limits = run_limits.known_to_a_worker(tx, row, task, task_lock, message)
    if task_lock and (in_the_way := _await_singleton(tx, row.task, task_lock)):
        transitions.send_again(tx, [row], waited=True, **_limited(row, list({*limits, in_the_way})))
        return None
    if limits or row.limits_json:
        claiming.take_slots(tx, {row.seq: limits})
        claiming.leave_lines(tx, [row.seq] if row.state == "pending" else [])
        if encode_limits(limits) != row.limits_json:
            runs.update(tx, [row], limits_json=encode_limits(limits))
    return limits


def confirm_claim(tx: Tx, before: Row, claimed: Row, limits: Sequence[RunLimit]) -> claiming.Windows | None:
    """Return the rates that a claimed run spends. If a limit is full, undo the claim: the run waits."""
    if (rates := claiming.confirm(tx, limits)) is None:
        unclaimed: dict[str, Any] = {"claim": before.claim, "worker": None, "worker_id": None}
        transitions.send_again(tx, [claimed], waited=True, **unclaimed, **_limited(claimed, limits))
    return rates


def _await_singleton(tx: Tx, task: str, task_lock: str) -> RunLimit | None:
    """Return the limit to wait for, if the same SingletonTask is running for another job or for a call.

    No line of locks joins the two runs. So the one that runs is given a slot, which its ending frees.
    """
    c = tx.tables.runs.c
    holder = tx.first(select(c.seq, c.limits_json).where(c.task_lock == task_lock).with_for_update())
    if holder is None:
        return None
    limit = run_limits.singleton_limit(task, task_lock)
    if all(slot.limit_key != task_lock for slot in slots.held_by(tx, [holder.seq])):
        slots.add(tx, [(holder.seq, limit, "")], "running", tx.now)
        runs.update(tx, [holder], is_awaited=True, limits_json=holder.limits_json or encode_limits([]))
    return limit


def is_admitted(runs: FromClause, is_limited: bool = False) -> ColumnElement[bool]:
    """The shortcut of `admit_claim`: the run has any lock it needs, and limits only if they are counted."""
    c = runs.c
    has_lock = c.lock_key.is_(None) | c.lock_held.is_not(None)
    if not is_limited:
        return has_lock & c.limits_json.is_(None)
    is_in_no_line = (unindexed(c.state) == literal_column("'queued'")) | c.sender.is_not(None)
    return has_lock & c.limits_json.is_not(None) & is_in_no_line


def join_singleton(tx: Tx, run: NewRun) -> str | NewRun:
    """Return the id of the unfinished run that stands for this call of a singleton, or the row to insert."""
    c = tx.tables.runs.c
    same = (c.lock_wanted == run["lock_key"]) | (c.task_lock == run["lock_key"])
    is_in_time = c.expires_at.is_(None) | (c.expires_at > tx.now) | (c.state == "running")
    is_wanted = c.cancel_reason.is_(None) & is_in_time
    if run["parent_id"]:
        is_wanted &= c.id != run["parent_id"]  # a task that calls itself means to run again
    others = tx.all(select(c.id, is_wanted.label("is_wanted")).where(same).order_by(c.seq))
    if not others:
        return admit_new(run)  # of two calls at once, the unique key lets one through
    if joined := next((str(other.id) for other in others if other.is_wanted), None):
        return joined
    # It waits behind a run that is on its way out. Whoever locks that run first makes the new one.
    runs.find(tx, others[0].id, lock=True)
    return tx.scalar(select(c.id).where(same, is_wanted).limit(1)) or run


def runs_under_way(tx: Tx, names: Sequence[str]) -> dict[str, list[Row]]:
    """Return the runs that a new instant may overlap, oldest first, for those of these jobs that have any."""
    jobs_by_lock = {lock_of(name): name for name in names}
    return {jobs_by_lock[key]: under_way(line, tx.now) for key, line in locks.lines(tx, jobs_by_lock).items()}


def judge_planned(
    tx: Tx, job: Row, call: Call, timing: Timing, run: NewRun, line: Sequence[Row], added: int
) -> NewRun:
    """Return the row to insert for an instant that finds runs under way: as it is, put off, or skipped.

    `added` is how many runs of the job are being planned ahead of it.
    """
    instant, first = run["planned_at"], line[0]
    if call.overlap == "queue":
        if (waiting := added + sum(other.state == "pending" for other in line)) >= timing.catch_up_limit:
            reason = f"Run {first.id} was still {first.state}, and {waiting} were waiting (catch_up_limit)."
            return not_run(run, "skipped", reason)
    elif _is_judged_later(tx, job, line, instant):
        if run["due_at"] <= tx.now:
            run["due_at"] = run["wake_at"] = max(time_is_up(other, instant) for other in line)
    elif call.overlap == "skip" and (blocker := in_the_way(line, instant)):
        return not_run(run, "skipped", f"Run {blocker.id} was still {blocker.state}.")
    return run


def replaces(tx: Tx, job: Row, call: Call, line: Sequence[Row], instant: datetime) -> bool:
    """Whether an instant that is being planned is to `replace` the runs under way."""
    return call.overlap == "replace" and not _is_judged_later(tx, job, line, instant)


def _is_judged_later(tx: Tx, job: Row, line: Sequence[Row], instant: datetime) -> bool:
    """Whether all in the instant's way started late by design, so that `admit` is to judge it."""
    previous = job.last_planned_at or job.anchor
    return all(
        is_delayed(run) and run.due_at > previous and time_is_up(run, instant) > tx.now for run in line
    )


def replace(tx: Tx, line: Sequence[Row], instant: datetime) -> list[int]:
    """Cancel the runs in a new instant's way, for overlap="replace". Returns the `seq` of each.

    Runs that someone asked for or that catch up, and that still wait, keep their place.
    """
    c, reason = tx.tables.runs.c, f"Replaced by the run of {stamp(instant)}."
    query = select(tx.tables.runs).where(c.seq.in_([row.seq for row in line]), c.state.in_(UNFINISHED))
    # Finishing locks the run and then its job, which planning holds: waiting for it would deadlock.
    replaced = []
    for row in tx.all(query.order_by(c.seq).with_for_update(skip_locked=True)):
        is_catch_up = row.attempt == 1 and row.created_at - row.planned_at > tx.grace
        if row.state == "running" or (row.triggered_by == "schedule" and not is_catch_up):
            replaced.append(row.seq)
            if row.state == "running" or not finishing.give_up_retrying(tx, row, reason):
                cancelling.cancel_row(tx, row, reason)
    return replaced


def _skips(row: Row) -> bool:
    try:
        return decode_call(row.call_json).overlap == "skip"
    except ValueError:
        return False


def _is_delayed_and_unjudged(row: Row) -> bool:
    is_new = row.lock_key and not row.lock_held and not row.waited and row.attempt == 1
    return bool(
        is_new and row.triggered_by == "schedule" and row.due_at > max(row.planned_at, row.created_at)
    )


def _judge_overlap(tx: Tx, row: Row, line: Sequence[Row]) -> list[int]:
    """Apply `overlap` to a run that jitter or a countdown delayed, which `judge_planned` could not.

    Returns the `seq` of each run that is not to be published now: this one, or those that it replaces.
    """
    # Behind a run that someone asked for or that catches up, it simply waits its turn.
    holders = [run for run in line if run.seq != row.seq and run.lock_held and run.trigger == "schedule"]
    earlier = [run for run in holders if run.created_at - run.planned_at <= tx.grace]
    blocker = in_the_way(under_way(earlier, tx.now), tx.now)
    if blocker is None or (overlap := call_of(row).overlap) == "queue":
        return []
    if is_delayed(blocker) and (later := time_is_up(blocker, row.planned_at)) > tx.now:
        runs.update(tx, [row], due_at=later, wake_at=later)
    elif not jobs.lock_or_pass(tx, [row.job]):
        if overlap == "replace":
            return replace(tx, earlier, row.planned_at)
        runs.update(tx, [row], call_json=without_arguments(row.task))
        finishing.skip(tx, row, "skipped", f"Run {blocker.id} was still {blocker.state}.")
    return [row.seq]
