"""The schema as the code uses it. The revisions must add up to it, which a test checks."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, String, Table

from celery_tempus.db.types import MYSQL_TABLE, LongText, Moment, NameType, Serial, only_where

COUNTED_STATES = ("succeeded", "failed", "timeout", "lost", "skipped", "missed", "cancelled")


@dataclass(frozen=True, eq=False)
class Tables:
    """The tables of one store."""

    metadata: MetaData
    state: Table
    leader: Table
    jobs: Table
    runs: Table
    attempts: Table
    canvases: Table
    steps: Table
    joins: Table
    outputs: Table
    histograms: Table
    submit_keys: Table
    job_tags: Table
    limits: Table
    limit_declarations: Table
    limited_tasks: Table
    limit_locks: Table
    limit_slots: Table
    limit_starts: Table
    limit_lines: Table
    limit_waits: Table
    limit_timers: Table
    replicas: Table
    workers: Table
    queues: Table
    alerts: Table
    notifications: Table
    commits: Table
    actions: Table
    projects: Table
    members: Table
    api_keys: Table


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _counter(name: str, kind: Any = Integer) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default="0")


def _flag(name: str) -> Column[Any]:
    return _counter(name, Boolean)


@cache
def tables_for(prefix: str) -> Tables:
    """Define the tables for a `tempus_table_prefix`, once for each prefix."""
    metadata = MetaData()

    def table(name: str, *columns: Column[Any]) -> Table:
        return Table(prefix + name, metadata, *columns, **MYSQL_TABLE)

    def index(on: Table, *columns: str, unique: bool = False, where: str | None = None) -> None:
        name = f"{on.name}_{'_'.join(columns)}"[:63]  # the longest that PostgreSQL takes
        Index(name, *(on.c[column] for column in columns), unique=unique, **only_where(where))

    state = table(
        "state",
        Column("id", Integer, primary_key=True, autoincrement=False),  # always one row
        _required("store_id", String(32)),
        _required("oldest_reader", Integer),  # raised only by a revision that older code cannot live with
        _counter("clock_offset", Double),  # seconds; lets tests move every process's time
        Column("beat_seen_at", Moment),
        _counter("reload_count"),
        Column("app", NameType),  # the one whose beats may schedule from this store
        Column("standing_by", LongText),  # why a beat was last turned away
        Column("standing_by_at", Moment),
        Column("pruned_before", Moment),  # a message older than this may have lost its row to pruning
        Column("left_periodic_tasks_at", Moment),  # when the team moved out of django-celery-beat's rows
    )
    # Apart from `state`, whose row transactions lock.
    leader = table(
        "leader",
        Column("id", Integer, primary_key=True, autoincrement=False),  # always one row
        Column("replica", String(32)),
        Column("until", Moment),
    )
    jobs = table(
        "jobs",
        Column("name", NameType, primary_key=True),
        _required("task", NameType),
        _required("call_json", LongText),
        _required("timing_json", LongText),
        _required("zone", String(64)),
        Column("description", LongText),
        Column("project", NameType),
        Column("tags", LongText),  # one on each line
        _flag("has_links"),
        _flag("in_code"),  # only a replica that declares it can fire it
        Column("source", NameType),
        Column("origin", NameType),
        Column("declared_fields", LongText),
        Column("declared_digest", String(32)),
        Column("version_salt", String(36)),  # never shown; new whenever a secret may have changed
        _flag("paused"),  # by its definition
        Column("held_reason", LongText),  # paused by an operator or by its failures, until `resume`
        Column("held_by", String(16)),  # "operator" or "failures"
        Column("held_for", LongText),  # the `held_reason` that `held_by` is about; 0.1.0 changes only that
        Column("held_by_run", NameType),  # the run whose failure paused it
        Column("held_until", Moment),  # when that pause ends by itself
        Column("retired_reason", LongText),  # paused because its source dropped it
        Column("problem", LongText),
        _required("anchor", Moment),  # when its schedule was made
        Column("next_run_at", Moment),
        Column("owed_since", Moment),  # keeps the next instant of a job that is set aside
        Column("last_planned_at", Moment),
        Column("has_runs_until", Moment),  # instants up to here may have a run before they are planned
        Column("one_shots_done", LongText),  # by its earlier schedules; their runs may have been pruned
        Column("calendar_position", LongText),  # which instants have been planned, however they are moved
        Column("deadline_of", Moment),  # the instant whose deadline is judged next
        Column("deadline_at", Moment),
        Column("missed_instant", Moment),  # the last one judged, if it was not done by `missed_deadline`
        Column("missed_deadline", Moment),
        Column("alert_after_failures", Integer),  # copied from `timing_json`, for queries
        _counter("cadence"),  # seconds between two of its instants; frequent jobs lead a burst
        _counter("run_count", BigInteger),
        Column("runs_written_back", BigInteger),  # of `run_count`, to its periodic task, if it has one
        _counter("failures_in_row"),
        _counter("skips_in_row"),
        *(_counter(f"{name}_count", BigInteger) for name in COUNTED_STATES),
        _counter("busy_seconds", Double),
        Column("last_success_at", Moment),
        _required("created_at", Moment),
        _required("updated_at", Moment),
    )
    index(jobs, "next_run_at", "cadence", where="next_run_at IS NOT NULL")
    index(jobs, "in_code", where="in_code = true")
    for column in ("source", "held_until", "deadline_at", "missed_instant", "owed_since", "last_planned_at"):
        index(jobs, column, where=f"{column} IS NOT NULL")
    for column in ("failures_in_row", "skips_in_row"):
        index(jobs, column, where=f"{column} > 0")

    runs = table(
        "runs",
        Column("seq", Serial, primary_key=True),
        _required("id", NameType),
        Column("job", NameType),
        Column("instant", Moment),  # with `job`, the key that prevents double firing
        _required("task", NameType),
        _required("call_json", LongText),
        _flag("in_code"),
        _flag("from_beat_schedule"),
        _required("state", String(16)),
        _required("triggered_by", String(16)),
        Column("parent_id", NameType),
        Column("trace_json", LongText),  # the headers that continue the trace of whoever asked for it
        Column("lock_key", NameType),
        Column("lock_wanted", NameType),  # `lock_key` while the run is unfinished
        Column("lock_held", NameType),  # `lock_key` while it is this run's turn
        Column("task_lock", NameType),  # a SingletonTask's own, held while its body runs
        Column("limits_json", LongText),  # its limits' keys; without any, it has no slot and is in no line
        _flag("waited"),
        _flag("is_awaited"),  # another run has been parked behind it
        _required("created_at", Moment),
        _required("planned_at", Moment),
        Column("missed_until", Moment),
        _required("due_at", Moment),  # of the current attempt
        Column("wake_at", Moment),  # when dispatch next looks at it; NULL while it waits for its lock
        Column("expires_at", Moment),
        Column("sender", String(32)),  # names the lease under which it is being published
        Column("earlier_senders", LongText),  # the lapsed leases that this one took over from
        Column("queue", NameType),
        Column("priority", Integer),
        Column("sent_at", Moment),
        _counter("resends"),
        Column("sealed_at", Moment),  # equals `sent_at` if the latest message was sealed
        _flag("always_sealed"),  # it must be claimed, so it never goes out plain
        Column("plain_attempt", Integer),  # the attempt whose sealed messages may no longer claim
        _counter("vanished"),  # how often this attempt's sealed message has left its queue unclaimed
        Column("message_json", LongText),  # what the task's own `apply_async` made, for sending again
        _required("attempt", Integer),
        _counter("redeliveries"),
        Column("claim", String(32)),  # names the delivery that won the latest claim
        Column("worker_id", String(32)),
        Column("worker", NameType),
        Column("task_retry_json", LongText),  # the task's own policy, for a beat that lacks its code
        _flag("acks_late"),
        Column("overdue_at", Moment),
        Column("cancel_reason", LongText),
        Column("started_at", Moment),
        Column("finished_at", Moment),
        Column("dead_at", Moment),  # set while it is an unhandled dead letter
        Column("reason", LongText),
        Column("error", LongText),
        Column("error_type", NameType),  # of a dead letter, which is grouped by these two
        Column("error_place", NameType),
        Column("result_json", LongText),
        _flag("result_is_cut"),
        Column("has_links", Boolean),  # NULL if 0.1.0 made the row
        _flag("is_postponed"),  # the broker has refused its message for now
        Column("handled_as", String(16)),  # of a dead letter: "replayed", "discarded" or "purged"
        Column("submit_key", NameType),
        Column("prune_at", Moment),  # ahead of `keep_runs`: its key replaced it, and it never had a message
        Column("workflow_id", NameType),  # of a step
        Column("workflow_job", NameType),  # of a step; `job` is empty, since the workflow is the job's run
        Column("result_use", String(8)),  # of a step: "passed" to another, or part of the "final" result
        _flag("has_steps"),  # its call holds a canvas
        _flag("awaits_steps"),  # those before it, or its own
    )
    for column in ("workflow_id", "submit_key"):
        index(runs, column, "seq", where=f"{column} IS NOT NULL")
    # Revision 0002 also makes the database refuse an unknown state, and one that disagrees with the times.
    index(runs, "id", unique=True)
    index(runs, "job", "instant", unique=True)
    index(runs, "job", "seq")
    index(runs, "state", "seq")
    index(runs, "state", "expires_at", where="expires_at IS NOT NULL")
    for column in ("wake_at", "lock_wanted", "parent_id", "dead_at", "prune_at"):
        index(runs, column, where=f"{column} IS NOT NULL")
    for column in ("lock_held", "task_lock"):
        index(runs, column, unique=True, where=f"{column} IS NOT NULL")

    # An attempt that simply succeeds is told by its run's row, which saves a write for most runs.
    attempts = table(
        "attempts",
        Column("run_id", NameType, primary_key=True),
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("claim", String(32)),
        _required("state", String(16)),
        Column("worker", NameType),
        Column("started_at", Moment),
        Column("finished_at", Moment),
        Column("error", LongText),
        Column("traceback", LongText),
        Column("reason", LongText),
    )
    # Only an attempt that reports progress, or whose log is kept, has a row.
    outputs = table(
        "outputs",
        Column("run_id", NameType, primary_key=True),
        Column("attempt", Integer, primary_key=True, autoincrement=False),
        _counter("version", BigInteger),  # keeps a slow write from undoing a later one
        Column("progress_json", LongText),
        Column("log", LongText),  # its last lines
        _counter("line_count", BigInteger),  # of all that it has logged
    )
    histograms = table(
        "histograms",
        Column("name", String(16), primary_key=True),
        Column("task", NameType, primary_key=True),
        Column("up_to_ms", BigInteger, primary_key=True, autoincrement=False),  # the bucket; 0 for the last
        _counter("attempts", BigInteger),
        _counter("seconds", Double),
        _required("created_at", Moment),
    )
    # The canvas of a workflow, which is its root, or of a step that has replaced itself.
    canvases = table(
        "canvases",
        Column("seq", Serial, primary_key=True),
        _required("run_id", NameType),
        _required("workflow_id", NameType),
        Column("todo_in", NameType),  # `workflow_id` while it is being built or stopped
        Column("built", Integer),  # how many steps have rows; NULL when all have
        Column("swept", Integer),  # how many have been told to stop, while that goes on
        Column("result_use", String(8)),
        Column("resumes", NameType),  # the run whose succeeded steps it takes over
        _flag("is_large"),
        _flag("is_counted"),  # in its root's `size`
        _flag("awaits_its_turn"),  # built ahead for a resume, while its own run is yet to start
        _flag("is_over"),
        Column("stop_reason", LongText),
        Column("damage", LongText),
        Column("trace_json", LongText),  # which its steps continue
        Column("failed_run", NameType),  # the step that its failure names
        # These are set on a root alone.
        Column("job", NameType),
        Column("planned_at", Moment),
        Column("size", Integer),  # in steps, at all levels
        Column("open_since", Moment),  # until nothing is left to do
        Column("wake_at", Moment),  # when beat has work in it
        Column("timeout", Double),
        Column("timeout_at", Moment),
        _flag("has_started"),
        _flag("has_timed_out"),
        Column("defaults_json", LongText),  # what its steps take from it
        Column("corrections_json", LongText),
        Column("exception_json", LongText),
        Column("outline_json", LongText),  # what to draw
    )
    index(canvases, "run_id", unique=True)
    index(canvases, "workflow_id")
    for column in ("todo_in", "open_since", "wake_at"):
        index(canvases, column, where=f"{column} IS NOT NULL")
    # The graph of a canvas, as `model/graph.py` describes it. An id holds the canvas's `seq`.
    steps = table(
        "steps",
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        _required("kind", String(8)),
        Column("run_id", NameType),
        Column("waits_at", BigInteger),  # its first join, until its turn has come
        _required("target", BigInteger),
        _flag("takes_result"),
        _flag("is_fed"),  # its run has all its arguments
        _flag("is_counted"),  # at its target
        Column("cause", BigInteger),  # the step for whose sake it was skipped
        _flag("is_failure"),  # that step failed, and was not cancelled
        _flag("is_cut"),
        Column("value_json", LongText),  # what it hands on if it has no run; an errback's canvas
        Column("exception_json", LongText),
    )
    index(steps, "run_id", where="run_id IS NOT NULL")
    index(steps, "waits_at", "id", where="waits_at IS NOT NULL")
    index(steps, "target")
    joins = table(
        "joins",
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        _required("waiting", Integer),  # for how many steps
        _flag("is_list"),
        _counter("size", BigInteger),  # of their results
        Column("cause", BigInteger),  # the step before it that did not succeed
        _flag("is_failure"),
        Column("due_in", NameType),  # its workflow's id, while it is complete and steps wait at it
    )
    index(joins, "due_in", where="due_in IS NOT NULL")
    # Submits of one key queue on its row. A unique column of runs would fail or deadlock a caller's session.
    submit_keys = table(
        "submit_keys",
        Column("name", NameType, primary_key=True),
        _required("run_id", NameType),
        Column("waiting_since", Moment),  # the first of the submits that `run_id` stands for
    )
    index(submit_keys, "run_id")
    # Finds jobs by `jobs.tags`, which is the truth.
    job_tags = table(
        "job_tags", Column("tag", NameType, primary_key=True), Column("job", NameType, primary_key=True)
    )
    index(job_tags, "job")

    limits = table(
        "limits",
        Column("name", NameType, primary_key=True),
        _required("declared_json", LongText),
        Column("set_json", LongText),  # an operator's values, which win
        Column("per_json", LongText),
        _flag("is_declared"),  # otherwise only runs have named it
        _required("changed_at", Moment),
    )
    limit_declarations = table(
        "limit_declarations",
        Column("owner", NameType, primary_key=True),  # a task, a job or a project
        Column("limit_name", NameType, primary_key=True),
        _required("terms", NameType),
        _required("per_json", LongText),
    )
    index(limit_declarations, "limit_name", "terms")
    limited_tasks = table(
        "limited_tasks",
        Column("task", NameType, primary_key=True),
        _required("limits_json", LongText),
        Column("parameters_json", LongText),
        _required("seen_at", Moment),
    )
    limit_locks = table("limit_locks", Column("number", Integer, primary_key=True, autoincrement=False))
    limit_slots = table(
        "limit_slots",
        Column("seq", Serial, primary_key=True),
        _required("run_seq", BigInteger),
        _required("limit_name", NameType),
        _required("limit_key", NameType),
        _required("phase", String(16)),  # "offered", "running" or "freed"
        _required("route", String(32)),
        _required("at", Moment),
    )
    index(limit_slots, "run_seq")
    index(limit_slots, "limit_key")
    index(limit_slots, "phase", "seq")
    limit_starts = table(
        "limit_starts",
        Column("seq", Serial, primary_key=True),
        _required("limit_key", NameType),
        _required("at", Moment),
        _required("until", Moment),  # when it leaves its rate's window
    )
    index(limit_starts, "limit_key", "at")
    index(limit_starts, "until")
    limit_lines = table(
        "limit_lines",
        Column("id", String(32), primary_key=True),
        _required("kind", String(32)),
        _required("route", String(32)),
        _required("limits_json", LongText),
        _required("blocked_by", NameType),  # a key
        _required("limit_name", NameType),  # of that key
        _required("oldest", BigInteger),  # no run in it has a lower `seq`
    )
    index(limit_lines, "blocked_by", "oldest")
    limit_waits = table(
        "limit_waits",
        Column("run_seq", BigInteger, primary_key=True, autoincrement=False),
        _required("line", String(32)),
    )
    index(limit_waits, "line", "run_seq")
    limit_timers = table(
        "limit_timers",
        Column("limit_key", NameType, primary_key=True),
        _required("limit_name", NameType),
        _required("at", Moment),
        _required("set_at", Moment),
    )
    index(limit_timers, "at")

    replicas = table(
        "replicas",
        Column("id", String(32), primary_key=True),
        _required("name", NameType),
        _required("app", NameType),
        _required("started_at", Moment),
        _required("seen_at", Moment),
        Column("serving_since", Moment),
        _counter("clock_drift", Double),
        _required("declared_json", LongText),
        Column("refused_json", LongText),  # the error of each declaration that it refused
        Column("row_problems_json", LongText),  # the same for django-celery-beat's periodic tasks
        Column("broker_error", LongText),  # while it cannot reach its broker
    )
    workers = table(
        "workers",
        Column("id", String(32), primary_key=True),
        _required("name", NameType),
        _required("started_at", Moment),
        _required("seen_at", Moment),
        _required("alive_until", Moment),  # the lease of every run that it has claimed
        _flag("stopped"),
        _flag("is_kept"),
        _flag("can_unseal"),  # false for a worker of 0.1.0
        _required("report_json", LongText),
    )
    queues = table(
        "queues",
        Column("name", NameType, primary_key=True),
        Column("tempus_seen_at", Moment),
        Column("unsealer_seen_at", Moment),  # of a worker that can run sealed messages
        Column("foreign_seen_at", Moment),
        Column("untracked_at", Moment),  # when its sealed messages last kept vanishing
        Column("unserved_since", Moment),  # while an untracked queue has messages and no consumer
    )
    alerts = table(
        "alerts",
        Column("kind", String(32), primary_key=True),
        Column("subject", NameType, primary_key=True),
        _required("message", LongText),
        _required("raised_at", Moment),
        _required("raised_by", String(32)),  # tells the process whose insert won
    )
    # What a commit has yet to tell the outside. Any beat or worker delivers a row, and then deletes it.
    notifications = table(
        "notifications",
        Column("seq", Serial, primary_key=True),
        _required("channel", String(16)),
        _required("subject", NameType),  # the id of a run, or of a batch of alerts
        Column("body_json", LongText),
        _required("created_at", Moment),
        _required("due_at", Moment),  # of the next try, or the end of the current one's lease
        _counter("tries"),
        _counter("steps_done"),
    )
    index(notifications, "channel", "seq")
    index(notifications, "subject")
    commits = table(
        "commits", Column("id", String(32), primary_key=True), _required("at", Moment), _flag("was_made")
    )
    index(commits, "at")
    actions = table(
        "actions",
        Column("seq", Serial, primary_key=True),
        _required("at", Moment),
        _required("actor", NameType),
        _required("action", String(32)),
        Column("job", NameType),
        Column("run_id", NameType),
        Column("detail", LongText),
        Column("runs", Integer),  # how many it cancelled, replayed, discarded or imported
    )
    index(actions, "job", "seq")
    index(actions, "run_id", where="run_id IS NOT NULL")
    index(actions, "at")
    projects = table(
        "projects", Column("name", NameType, primary_key=True), _required("settings_json", LongText)
    )
    members = table(
        "members",
        Column("person", NameType, primary_key=True),
        Column("project", NameType, primary_key=True),  # "*" for a global administrator
        _required("role", String(16)),
        _flag("sees_data"),
    )
    index(members, "project")
    api_keys = table(
        "api_keys",
        Column("id", String(32), primary_key=True),
        Column("project", NameType),  # NULL for an operator's key, which reaches every job
        _required("digest", String(64)),
        _required("created_at", Moment),
        _required("created_by", NameType),
        Column("expires_at", Moment),
    )
    return Tables(
        metadata,
        state,
        leader,
        jobs,
        runs,
        attempts,
        canvases,
        steps,
        joins,
        outputs,
        histograms,
        submit_keys,
        job_tags,
        limits,
        limit_declarations,
        limited_tasks,
        limit_locks,
        limit_slots,
        limit_starts,
        limit_lines,
        limit_waits,
        limit_timers,
        replicas,
        workers,
        queues,
        alerts,
        notifications,
        commits,
        actions,
        projects,
        members,
        api_keys,
    )
