"""Writing jobs' definitions: saving, merging a source's declarations, and retiring what it dropped."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from sqlalchemy import select

from celery_tempus.db import audit, store_info
from celery_tempus.db.transaction import AuditEntry, Row, Tx, chunks
from celery_tempus.engine.jobs import changes, jobs, planning, tags
from celery_tempus.engine.limits import declaring, run_limits
from celery_tempus.engine.runs import cancelling
from celery_tempus.errors import Conflict, InvalidInput
from celery_tempus.model import codec
from celery_tempus.model.call import decode_call, encode_call
from celery_tempus.model.canvas import limits_of
from celery_tempus.model.job import (
    CALL_FIELDS,
    CODE,
    JOB_FIELDS,
    PERIODIC_TASKS,
    TIMING_FIELDS,
    Declaration,
    Job,
    as_job,
    merge,
    refusal,
)
from celery_tempus.model.job_edits import describe_edit
from celery_tempus.model.limit import Limit
from celery_tempus.model.link import find_cycle
from celery_tempus.model.run import UNFINISHED
from celery_tempus.model.sync_report import JobChange
from celery_tempus.model.text import digest
from celery_tempus.model.timing import decode_timing
from celery_tempus.schedules import InCode, get_zone, to_utc

_NEEDS_CODE = (
    "schedule: `in_code` only stands for a schedule object in beat_schedule, and would never fire here. "
    "Give a cron expression, `rrule`, `every`, `at` or `solar`"
)


@dataclass(frozen=True, slots=True)
class Encoded:
    """A job ready to be written. Made before the transaction, which must never sit idle for long."""

    name: str
    columns: dict[str, Any]
    links: list[str] = field(default_factory=list)
    needs_code: bool = False  # to tell when it is due
    limits: Sequence[Limit] = ()

    @property
    def size(self) -> int:
        return len(self.columns["call_json"])


def encode(job: Job, default_zone: str, **ownership: Any) -> Encoded:
    data = job.to_data()
    needs_code = any(isinstance(schedule, InCode) for schedule in job.schedule)
    try:
        job.check_savable()
        if needs_code and not ownership.get("in_code", True):
            raise ValueError(_NEEDS_CODE)
        for bound in (job.starts_at, job.ends_at):
            if bound:
                to_utc(bound, get_zone(job.timezone or default_zone))  # it may fall off the calendar
        job.check_instants(job.timezone or default_zone)
        call_json = encode_call({name: value for name, value in data.items() if name in CALL_FIELDS})
        tags_text = tags.as_column(job.tags)
    except ValueError as error:
        raise refusal(job.name, error) from None
    columns = {
        "task": job.task,
        "call_json": call_json,
        "timing_json": codec.encode({name: value for name, value in data.items() if name in TIMING_FIELDS}),
        "zone": job.timezone or default_zone,
        "description": job.description,
        "project": job.project,
        "tags": tags_text,
        "has_links": bool(job.then),
        "paused": job.is_defined_as_paused,
        "declared_digest": None,  # so that a source which owns the job puts its fields back
        **ownership,
    }
    return Encoded(job.name, columns, [link.job for link in job.then], needs_code, limits_of(job))


def save(tx: Tx, encoded: Sequence[Encoded], only_new: bool = False, version: str | None = None) -> None:
    _refuse_cycles(tx, encoded)
    _refuse_disagreeing_limits(tx, encoded)
    for chunk in chunks(sorted(encoded, key=lambda job: job.name)):
        stored = jobs.by_name(tx, [job.name for job in chunk], lock=True)
        if only_new and stored:
            raise Conflict(f"There is already a job named {next(iter(stored))!r}.")
        for job in chunk:
            jobs.check_version(stored.get(job.name), job.name, version)
            if job.needs_code and not _keeps_its_code(stored.get(job.name), job):
                raise refusal(job.name, ValueError(_NEEDS_CODE))
        _write(tx, chunk, stored)


def create(tx: Tx, encoded: Sequence[Encoded]) -> dict[str, Row]:
    """Save those whose names are free, and return the jobs that have the others.

    If one is made meanwhile, the primary key refuses ours and the transaction is run again.
    """
    taken = jobs.by_name(tx, [job.name for job in encoded])
    new = sorted((job for job in encoded if job.name not in taken), key=lambda job: job.name)
    _refuse_cycles(tx, new)
    _refuse_disagreeing_limits(tx, new)
    _write(tx, new, {})
    return taken


def _keeps_its_code(old: Row | None, job: Encoded) -> bool:
    schedule = jobs.schedule_of(job.columns["timing_json"])
    return bool(old and old.in_code and jobs.schedule_of(old.timing_json) == schedule)


def _moves_due_instants(tx: Tx, old: Row | None, job: Encoded) -> bool:
    """Whether the edit changes when the job runs, while beat has yet to plan instants that are due."""
    if old is None or jobs.clock_damage(old) or not old.next_run_at or old.next_run_at > tx.now:
        return False
    if old.problem or job.columns["paused"]:
        return False
    try:
        before, after = decode_timing(old.timing_json), decode_timing(job.columns["timing_json"])
    except ValueError:
        return False
    fields = ("schedule", "calendar", "starts_at", "ends_at")
    is_moved = old.zone != job.columns["zone"] or any(
        getattr(before, name) != getattr(after, name) for name in fields
    )
    return is_moved and not before.has_schedule_in_code


def _write(tx: Tx, encoded: Sequence[Encoded], stored: Mapping[str, Row]) -> None:
    table = tx.tables.jobs
    if due := [job.name for job in encoded if _moves_due_instants(tx, stored.get(job.name), job)]:
        planning.plan_before_edit(tx, due)
        stored = {**stored, **jobs.by_name(tx, due, lock=True)}
    created, updated, limits = [], [], {}
    first_clocks: dict[Any, dict[str, Any]] = {}  # new jobs mostly share a few schedules
    for job in encoded:
        old = stored.get(job.name)
        own = {"name": job.name, "version_salt": jobs.salt_after(old, job.columns)}
        if old is None:
            key = (job.columns["timing_json"], job.columns["zone"], job.columns["paused"])
            if key not in first_clocks:
                first_clocks[key] = {
                    **jobs.clock_after(None, job.columns, tx.now),
                    "created_at": tx.now,
                    "updated_at": tx.now,
                }
            created.append({**job.columns, **first_clocks[key], **own})
        elif (
            old.problem
            or jobs.clock_damage(old)
            or any(getattr(old, name) != value for name, value in job.columns.items())
        ):
            values = {**job.columns, **jobs.clock_after(old, job.columns, tx.now), "updated_at": tx.now}
            changes.record_dropped_instants(tx, old, values)
            if old.in_code and not values.get("in_code", True):
                _bring_runs_out_of_code(tx, job)
            updated.append({**values, **own})
            if audit.actor():
                _record_edit(tx, old, job)
        else:
            continue
        if job.limits or (old and run_limits.names_limits(old.call_json)):
            limits[job.name] = job.limits
        tx.after_commit.jobs.append((job.name, "updated" if old else "created"))
    tx.insert(table, created)
    tx.update_each(table, updated)
    before = {name: row.tags for name, row in stored.items()}
    tags.index(
        tx, {job.name: text for job in encoded if (text := job.columns["tags"]) != before.get(job.name)}
    )
    declaring.of_jobs(tx, limits)


def _record_edit(tx: Tx, old: Row, job: Encoded) -> None:
    new = SimpleNamespace(name=job.name, **job.columns)
    with suppress(ValueError):  # the edit repairs a damaged row
        detail = describe_edit(*(codec.as_json(jobs.definition(row)) for row in (old, new)))
        tx.after_commit.audit_entries.append(AuditEntry("updated", job.name, detail=detail or None))


def _bring_runs_out_of_code(tx: Tx, job: Encoded) -> None:
    """Give a job's unfinished runs its stored arguments, since no replica will have their code."""
    runs = tx.tables.runs
    waiting = runs.update().where(runs.c.job == job.name, runs.c.state.in_(UNFINISHED), runs.c.in_code)
    tx.execute(waiting.values(in_code=False, call_json=job.columns["call_json"]))


def _refuse_disagreeing_limits(tx: Tx, encoded: Sequence[Encoded]) -> None:
    for name, problem in declaring.refusals(tx, {job.name: job.limits for job in encoded}).items():
        raise refusal(name, ValueError(problem))


def _refuse_cycles(tx: Tx, encoded: Sequence[Encoded]) -> None:
    for name, cycle in _cycles(tx, encoded).items():
        raise refusal(name, cycle)


def _cycles(tx: Tx, encoded: Sequence[Encoded]) -> dict[str, ValueError]:
    """Return the given jobs that would be part of a cycle of links."""
    given = {job.name: job.links for job in encoded}
    if not any(given.values()):
        return {}
    store_info.lock(tx)  # two saves could each add half of a cycle
    links = dict(given)
    while unknown := {name for targets in links.values() for name in targets} - links.keys():
        links.update({name: [] for name in unknown})
        links.update({name: _links_of(row) for name, row in jobs.by_name(tx, unknown).items()})
    refused: dict[str, ValueError] = {}
    while cycle := find_cycle(given, links.__getitem__):
        shown = cycle if len(cycle) <= 12 else [*cycle[:6], "...", *cycle[-5:]]
        for name in cycle:
            links[name] = []
            if name in given:
                refused[name] = ValueError(f"then: the links form a cycle, {' -> '.join(shown)}")
    if refused:
        # A refused job keeps its stored links, which may close a cycle with the rest.
        refused.update(_cycles(tx, [job for job in encoded if job.name not in refused]))
    return refused


def _links_of(row: Row) -> list[str]:
    try:
        return [link.job for link in decode_call(row.call_json).then] if row.has_links else []
    except ValueError:
        return []


def encode_declared(declaration: Declaration, source: str, default_zone: str) -> Encoded:
    job = declaration.job
    encoded = encode(
        job,
        default_zone,
        source=source,
        origin=declaration.origin,
        in_code=declaration.in_code,
        declared_fields=" ".join(filter(job.model_fields_set.__contains__, JOB_FIELDS)),
        retired_reason=None,
    )
    # A job without tags has the digest that a beat of 0.1.0 gives it, so that the two agree during a deploy.
    digested = {name: value for name, value in encoded.columns.items() if value or name != "tags"}
    encoded.columns["declared_digest"] = digest(repr(digested) + declaration.code_version)
    return encoded


def digests(tx: Tx, source: str) -> dict[str, str | None]:
    """The source's jobs that are not retired, each with the digest of the declaration it was last given."""
    table = tx.tables.jobs.c
    query = select(table.name, table.declared_digest, table.problem).where(
        table.source == source, table.retired_reason.is_(None)
    )
    return {row.name: None if row.problem else row.declared_digest for row in tx.all(query)}


def origins(tx: Tx, source: str) -> list[str]:
    c = tx.tables.jobs.c
    return tx.column(select(c.origin).where(c.source == source, c.origin.is_not(None)).distinct())


def names_from(tx: Tx, source: str, origins: Collection[str]) -> list[str]:
    c = tx.tables.jobs.c
    return tx.column(select(c.name).where(c.source == source, c.origin.in_(origins)))


def declare(
    tx: Tx, declared: Sequence[tuple[Job, Encoded]], default_zone: str, dry_run: bool
) -> list[JobChange]:
    """Merge a source's declarations into the stored jobs, and say what became of each."""
    stored = jobs.by_name(tx, [job.name for job, _ in declared], lock=not dry_run)
    report: dict[str, JobChange] = {}
    merged: list[Encoded] = []
    for job, encoded in declared:
        try:
            result, report[job.name] = _merged(stored.get(job.name), job, encoded, default_zone)
            merged += [result] if result else []
        except InvalidInput as error:
            report[job.name] = JobChange(job.name, "refused", error=str(error))
    refused = _cycles(tx, merged)
    report.update(
        {name: JobChange(name, "refused", error=str(refusal(name, why))) for name, why in refused.items()}
    )
    if not dry_run:
        _write(tx, [job for job in merged if job.name not in refused], stored)
    return list(report.values())


def _merged(
    row: Row | None, job: Job, encoded: Encoded, default_zone: str
) -> tuple[Encoded | None, JobChange]:
    if row is None:
        return encoded, JobChange.between(job.name, "created", {}, job.to_data())
    try:
        before = as_job(jobs.definition(row)).to_data()
    except ValueError:
        before = {}  # the declaration repairs a damaged row
    result = as_job(merge(before, jobs.declared_fields(row), job))
    owned = ("source", "origin", "in_code", "declared_fields", "declared_digest", "retired_reason")
    encoded = encode(result, default_zone, **{column: encoded.columns[column] for column in owned})
    after = codec.decode(codec.encode(result.to_data()))  # as it will come back: tuples are lists
    if (row.held_reason or row.retired_reason) and after.get("paused"):
        before["paused"] = True  # as an export says of it
    is_an_export = before == after and after.get("paused") and encoded.columns["source"] != CODE
    # As under django-celery-beat, the code defines a job that a periodic task also names.
    gives_way = row.source == PERIODIC_TASKS and encoded.columns["source"] == CODE
    if (
        not gives_way
        and row.source not in (None, encoded.columns["source"])
        and (is_an_export or not row.retired_reason)
    ):
        owner = row.source if row.source == row.origin else f"{row.source} ({row.origin})"
        if before != after or encoded.columns["source"] == CODE:
            hint = (
                ""
                if CODE in (row.source, encoded.columns["source"])
                else ". If this is it, name it as the source"
            )
            raise refusal(job.name, ValueError(f"it is already declared by {owner}{hint}"))
        return None, JobChange(job.name, "unchanged", note=f"(stays with {owner})")
    if row.retired_reason:
        return encoded, JobChange.between(job.name, "resumed", before, after)
    if row.zone != encoded.columns["zone"]:
        before, after = {**before, "timezone": row.zone}, {**after, "timezone": encoded.columns["zone"]}
    return encoded, JobChange.between(job.name, "unchanged" if before == after else "updated", before, after)


def retire(tx: Tx, source: str, names: Collection[str], reason: str) -> list[str]:
    """Pause the jobs that their source no longer declares. Returns their names."""
    rows = jobs.by_name(tx, names, lock=True).values()
    retired = [row for row in rows if row.source == source and not row.retired_reason]
    for row in retired:
        changes.change(tx, row, "retired", retired_reason=reason)
        if row.in_code:
            cancelling.cancel_waiting(tx, row.name, "No running beat has its job's code any more.")
    declaring.of_jobs(tx, {row.name: () for row in retired})
    return [row.name for row in retired]
