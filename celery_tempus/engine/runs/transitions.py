"""The only module that writes a run's `state`. It checks each change against `model/states.py`.

Whatever must follow from a run's ending belongs in `_after_ending`, which every ending passes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from types import SimpleNamespace
from typing import Any

from sqlalchemy import Double, Integer, Table, bindparam, false, literal_column, null, select

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.planner_hints import unindexed
from celery_tempus.db.prebuilt import NOW, by_key, prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx, chunks
from celery_tempus.engine.cluster import notifications
from celery_tempus.engine.jobs.jobs import by_name
from celery_tempus.engine.limits import locks, slots
from celery_tempus.engine.runs import runs
from celery_tempus.engine.runs.new_runs import NewRun
from celery_tempus.engine.workflows import linking, noting
from celery_tempus.model.call import WORKFLOW_TASK
from celery_tempus.model.error_groups import error_place, error_type
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.run import CALLS, DEAD, NOT_RUN, UNFINISHED, State
from celery_tempus.model.states import NEW, IllegalTransition, Transition
from celery_tempus.model.text import storable

# The columns that entering a state clears. A `sent` run may still be claimed, so it keeps the last two.
_ENDED = ("lock_wanted", "lock_held", "task_lock", "wake_at", "expires_at", "message_json")
_CLEARED = {
    "pending": ("started_at", "finished_at", "dead_at", "task_lock"),
    "queued": ("wake_at", "reason"),
    "running": ("wake_at", "reason", "finished_at"),
    "sent": _ENDED[:-2],
}
_NUMBER, _SECONDS = bindparam("number", type_=Integer), bindparam("seconds", type_=Double)


@by_key
def _update(tables: Tables, transition: Transition, state: State) -> Any:
    """Build the UPDATE that all others narrow down. It matches only rows that the transition applies to."""
    transition.check(transition.before[0], state)
    c = tables.runs.c
    values: dict[str, Any] = dict.fromkeys(("sender", *_CLEARED.get(state, _ENDED)), null())
    if state in ("pending", "running"):
        values["lock_wanted"] = c.lock_key
    if state == "running":
        values.update(lock_held=c.lock_key, vanished=literal_column("0"))
    # Constants are written into the SQL, since each parameter costs time in each of a burst's claims.
    applies = unindexed(c.state).in_([literal_column(f"'{before}'") for before in transition.before])
    values.update(state=literal_column(f"'{state}'"), is_postponed=false())
    return tables.runs.update().where(applies).values(values)


def _with_state(run: NewRun, transition: Transition) -> NewRun:
    run["state"] = run.pop("ends_as", transition.after[0])
    transition.check(NEW, run["state"])
    return run


def insert(
    tx: Tx, new: Sequence[NewRun], transition: Transition = Transition.CREATE, skip_duplicates: bool = False
) -> None:
    """Insert runs in the transition's first state, or in the one that their `ends_as` names."""
    rows = [_with_state(run.copy(), transition) for run in new]
    tx.insert(tx.tables.runs, rows, skip_duplicates=skip_duplicates)
    for state in {row["state"] for row in rows}:
        tx.after_commit.has_work |= state == "pending"
        if state not in UNFINISHED:
            ended = [SimpleNamespace(**row) for row in rows if row["state"] == state]
            _after_ending(tx, transition, ended, state)


def insert_leased(tx: Tx, new: Sequence[NewRun]) -> dict[str, int]:
    """Insert pending runs that the caller will publish. Returns the `seq` of each that no key refused."""
    return runs.insert_returning_seq(tx, [_with_state(run, Transition.CREATE) for run in new])


@prebuilt
def _update_by_seq(
    tables: Tables, dialect: Dialect, transition: Transition, state: State, is_leased: bool = False
) -> Any:
    c = tables.runs.c
    statement = _update(tables, transition, state).where(dialect.among(c.seq, "numbers"))
    return statement.where(c.sender == bindparam("lease")) if is_leased else statement


def change(tx: Tx, transition: Transition, rows: Sequence[Row], state: State, **values: Any) -> None:
    """Move runs that the transaction has locked to a state that is no ending."""
    assert state in UNFINISHED, "an ending must go through `end`"
    _change(tx, transition, rows, state, values)


def _change(tx: Tx, transition: Transition, rows: Sequence[Row], state: State, values: Any) -> None:
    for row in rows:
        transition.check(row.state, state)
    if runs.execute_for(tx, _update_by_seq(tx.tables, tx.dialect, transition, state), rows, values) < len(
        rows
    ):
        raise IllegalTransition(f"{transition.name} met a run whose state has changed since it was read.")
    # Every attempt ends here, also one that another follows, and only bodies hold the slots of limits.
    if state != "running" and (limited := [row for row in rows if getattr(row, "limits_json", None)]):
        slots.free(tx, limited)


def send_again(tx: Tx, rows: Sequence[Row], after: timedelta = timedelta(0), **values: Any) -> None:
    """Put locked runs whose attempt has not started back in the outbox."""
    change(tx, Transition.SEND_AGAIN, rows, "pending", **values, wake_at=tx.now + after)
    tx.after_commit.has_work |= bool(rows)


def claim_statement(tables: Tables) -> Any:
    """Return the UPDATE that makes runs `running`, for a claim to narrow down."""
    return _update(tables, Transition.CLAIM, "running")


def start_workflow(tx: Tx, row: Row) -> None:
    """Make a locked run `running` that has no body of its own, only steps."""
    change(tx, Transition.START_WORKFLOW, [row], "running", started_at=tx.now)
    tx.after_commit.runs.append((row.id, "running"))


def publish_sealed(tx: Tx, rows: Sequence[Row], lease: str, **values: Any) -> None:
    """Make `queued` the runs that are still under this lease. A worker may have got to some first."""
    statement = _update_by_seq(tx.tables, tx.dialect, Transition.PUBLISH, "queued", True)
    runs.execute_for(tx, statement, rows, {**values, "lease": lease})


def publish_plain(tx: Tx, rows: Sequence[Row], lease: str, reason: str | None, **values: Any) -> None:
    """End as `sent` the runs that are still under this lease, and those cancelled too late to stop them."""
    statement = _update_by_seq(tx.tables, tx.dialect, Transition.PUBLISH, "sent", True)
    given = {**values, "lease": lease, "reason": reason, "finished_at": tx.now}
    if runs.execute_for(tx, statement, rows, given) < len(rows):
        c = tx.tables.runs.c
        statement = _update_by_seq(tx.tables, tx.dialect, Transition.CANCEL_TOO_LATE, "sent")
        unstarted = statement.where(c.started_at.is_(None))
        runs.execute_for(tx, unstarted, rows, {**values, "cancel_reason": c.reason})
    _after_ending(tx, Transition.PUBLISH, rows, "sent")


def end(
    tx: Tx,
    transition: Transition,
    rows: Sequence[Row],
    state: State,
    reason: str | None,
    at: datetime | None = None,
    outcome: Outcome | None = None,
    **values: Any,
) -> None:
    """End runs that the transaction has locked. `outcome` is that of the attempt which ends with them."""
    if not rows:
        return
    at = at or tx.now
    is_dead_letter = state in DEAD and rows[0].triggered_by != "step"  # for a step, its workflow is
    values.update(reason=reason and storable(reason), finished_at=at, dead_at=at if is_dead_letter else None)
    if outcome:
        values.update(error=outcome.error, result_json=outcome.result, result_is_cut=outcome.result_is_cut)
    if outcome and is_dead_letter:
        place = None if state == "timeout" else error_place(outcome.traceback)  # it strikes anywhere
        values.update(error_type=error_type(outcome.error), error_place=place)
    _change(tx, transition, rows, state, values)
    started_at = rows[0].started_at if len(rows) == 1 else None
    seconds = max((at - started_at).total_seconds(), 0) if started_at else 0
    _after_ending(tx, transition, rows, state, seconds, outcome)


def is_plain_success(row: Row, outcome: Outcome) -> bool:
    """Whether an attempt has succeeded and, as far as its claimed row tells, no run waits for its lock."""
    is_success = outcome.state == "succeeded" and outcome.retry_in is None and outcome.reason is None
    return is_success and not (row.waited and row.lock_key)


def success_statement(tables: Tables) -> Any:
    """Return the UPDATE that makes runs `succeeded`, for a shortcut to narrow down."""
    return _update(tables, Transition.FINISH, "succeeded").values(error=null())


@prebuilt
def _succeed(tables: Tables, and_count: bool) -> Any:
    c, jobs = tables.runs.c, tables.jobs
    ended = (
        success_statement(tables)
        .where(c.seq == bindparam("run_seq"), c.claim == bindparam("token"), ~c.is_awaited)
        .values(finished_at=NOW, result_json=bindparam("text"), result_is_cut=bindparam("cut"))
    )
    if not and_count:
        return ended
    run = ended.returning(c.job).cte("ended")
    counted = (
        jobs.update().where(jobs.c.name == run.c.job).values(counters(jobs, "succeeded", _NUMBER, _SECONDS))
    )
    return select(run.c.job).add_cte(counted.cte("counted"))


def succeed(tx: Tx, row: Row, outcome: Outcome) -> bool:
    """End a plain success, which is no step, without reading its row. False leaves it to `finish`."""
    now, and_count = max(tx.now, row.started_at), tx.dialect.chains_updates
    seconds = (now - row.started_at).total_seconds()
    given = {"run_seq": row.seq, "token": row.claim, "text": outcome.result, "cut": outcome.result_is_cut}
    counts = {"number": 1, "seconds": seconds} if and_count else {}
    result = tx.execute(_succeed(tx.tables, and_count), {**given, **counts, "now": now})
    if is_done := bool(result.all() if and_count else result.rowcount):
        if row.limits_json:
            slots.free(tx, [row])
        _after_ending(tx, Transition.FINISH, [row], "succeeded", seconds, wakes=False, counts=not and_count)
    return is_done


def _after_ending(
    tx: Tx,
    transition: Transition,
    rows: Sequence[Row],
    state: State,
    seconds: float = 0,
    outcome: Outcome | None = None,
    wakes: bool = True,
    counts: bool = True,
) -> None:
    """Wake the runs that wait for these, keep their jobs' counts, tell who listens, and start what follows.

    Links follow only an attempt's `outcome`. A batch that ends `sent`, or is born ended, may include runs
    that a worker or a unique key got to first. A new kind of follower must also be ruled out by
    `is_plain_success`, whose shortcuts may have no transaction and do not come here.
    """
    if transition in (Transition.IMPORT, Transition.TAKE_OVER):
        return  # all of this was done where it ended
    if wakes:
        locks.wake_next(tx, {row.lock_wanted for row in rows if row.lock_wanted})
    if state != "sent":  # how that ends is not known
        tx.after_commit.runs.extend((row.id, state) for row in rows)
        if counts and len(rows) == 1 and rows[0].job:
            count(tx, [rows[0].job], state, 1, seconds)
        elif counts:
            numbers = Counter(row.job for row in rows if row.job)
            if len(numbers) > 1:
                by_name(tx, numbers, lock=True)  # in the order in which every bulk write locks them
            for number in set(numbers.values()):
                count(tx, sorted(job for job in numbers if numbers[job] == number), state, number)
    if outcome and _has_replaced_itself(rows[0]):  # Celery has seen it start, and never sees it end
        notifications.tell_celery(tx, [rows[0].id])
    elif state in NOT_RUN or (state in DEAD and outcome and outcome.is_unseen):
        notifications.tell_celery(tx, [row.id for row in rows if row.triggered_by in CALLS])
    elif outcome and rows[0].has_steps and rows[0].triggered_by in CALLS:
        notifications.tell_celery(tx, [rows[0].id])
    if outcome:  # links follow an attempt
        insert(tx, [run for row in rows for run in linking.linked_runs(tx, row, state, outcome)])
    noting.after_ending(tx, rows, state, outcome)


def _has_replaced_itself(row: Row) -> bool:
    return bool(row.has_steps and row.task != WORKFLOW_TASK and not row.workflow_id)


def counters(jobs: Table, state: State, number: Any, seconds: Any) -> dict[str, Any]:
    """Return a job's counters after `number` runs that took `seconds` have ended in this state."""
    c = jobs.c
    values: dict[str, Any] = {
        f"{state}_count": c[f"{state}_count"] + number,
        "busy_seconds": c.busy_seconds + seconds,
    }
    if state == "succeeded":
        values.update(failures_in_row=0, last_success_at=NOW)
    elif state in DEAD:
        values.update(failures_in_row=c.failures_in_row + number)
    return values


@by_key
def _count(tables: Tables, dialect: Dialect, state: State, is_one: bool) -> Any:
    jobs = tables.jobs
    chosen = jobs.c.name == bindparam("names") if is_one else dialect.among(jobs.c.name, "names")
    return jobs.update().where(chosen).values(counters(jobs, state, _NUMBER, _SECONDS))


def count(tx: Tx, jobs: Collection[str], state: State, number: int, seconds: float = 0) -> None:
    """Add `number` endings to the counters of each of these jobs."""
    for names in chunks(jobs):
        is_one = len(names) == 1
        given = {"names": names[0] if is_one else tx.dialect.listed(names), "number": number, "now": tx.now}
        tx.execute(_count(tx.tables, tx.dialect, state, is_one), {**given, "seconds": seconds})
