"""The runs that follow a run through its links."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.runs import new_runs
from celery_tempus.model import codec
from celery_tempus.model.call import Call, bare_call, call_of, decode_call, encode_call
from celery_tempus.model.link import Link
from celery_tempus.model.outcome import Outcome

# What `runs_of_links` reads of a job.
JOB_COLUMNS = ("name", "task", "call_json", "origin", "in_code", "paused", "held_reason", "retired_reason")


def linked_runs(tx: Tx, parent: Row, state: str, outcome: Outcome) -> list[new_runs.NewRun]:
    """Build the runs that this ending starts. One that cannot start is `skipped`, and says why."""
    links = links_after(parent, state)
    return runs_of_links(tx, parent, links, jobs.by_name(tx, {link.job for link in links}), outcome)


def links_after(parent: Row, state: str) -> list[Link]:
    return [link for link in call_of(parent).then if link.follows(state) or state == "sent"]


def runs_of_links(
    tx: Tx, parent: Row, links: Sequence[Link], targets: Mapping[str, Row], outcome: Outcome
) -> list[new_runs.NewRun]:
    trace = {"trace_json": outcome.trace_json or parent.trace_json}  # a killed attempt tells of no span
    return [_linked_run(tx, parent, link, targets.get(link.job), outcome) | trace for link in links]


def _linked_run(tx: Tx, parent: Row, link: Link, job: Row | None, outcome: Outcome) -> new_runs.NewRun:
    due_at = tx.now + link.delay
    if outcome.state == "sent":
        reason = f"How run {parent.id} ends is not known. {outcome.reason}"
    elif job is None:
        reason = f"The linked job {link.job!r} does not exist."
    elif paused := jobs.pause_reason(job):
        reason = f"The linked job {link.job!r} is paused: {paused}"
    else:
        try:
            call = decode_call(job.call_json)
            call_json = _with_result(call, outcome) if link.pass_result else job.call_json
            return new_runs.run_of_job(
                tx,
                job,
                call,
                "link",
                due_at,
                parent_id=parent.id,
                planned_at=parent.planned_at,
                call_json=call_json,
            )
        except (ValueError, TypeError, OverflowError) as error:
            reason = f"The linked job {link.job!r} cannot run: {error}."
    empty = bare_call(job.task if job else link.job)
    run = new_runs.new_run(
        tx,
        empty,
        new_runs.without_arguments(empty.task),
        "link",
        due_at,
        job=link.job,
        parent_id=parent.id,
        planned_at=parent.planned_at,
    )
    return new_runs.not_run(run, "skipped", reason)


def _with_result(call: Call, outcome: Outcome) -> str:
    if outcome.result_is_cut:
        raise ValueError(f"the result to pass on is not JSON of at most {codec.MAX_RESULT_BYTES // 1024} KiB")
    result = codec.decode(outcome.result) if outcome.result else None
    return encode_call({**call.to_data(), "args": [result, *call.args]})
