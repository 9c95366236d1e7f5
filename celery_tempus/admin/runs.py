"""Runs, as people and keys submit, read and cancel them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from celery.canvas import Signature

from celery_tempus.admin import explanations
from celery_tempus.admin.base import BaseService, as_counted, cursor, job_of
from celery_tempus.admin.overview import OverviewService
from celery_tempus.admin.requests import OneShot
from celery_tempus.admin.views import (
    AttemptView,
    Counted,
    Done,
    Handled,
    Page,
    PartView,
    ProgressView,
    RunDetail,
    RunLog,
    RunView,
    Started,
)
from celery_tempus.api.bulk_submitting import submit_many
from celery_tempus.api.runs import Runs, check_states
from celery_tempus.db import audit
from celery_tempus.db.pacing import paced_chunks
from celery_tempus.db.transaction import Row
from celery_tempus.engine.runs import cancelling, outputs, runs
from celery_tempus.errors import Conflict, Forbidden, InvalidInput, NotFound, StoreUnavailable
from celery_tempus.model.call import call_of
from celery_tempus.model.counted import decode_counted
from celery_tempus.model.run import UNFINISHED, WAITING
from celery_tempus.model.text import as_name
from celery_tempus.outage_log import Outage
from celery_tempus.queries import run_search, workflow_tree

_MAX_CHILDREN = 50
_PER_POLL = 1000
_PER_TRANSACTION = 200
_OUT_OF_ORDER = 200  # a run can be committed after one with a higher number


def _as_item(run: OneShot) -> dict[str, Any]:
    """Turn a one-shot of a request into an item for `submit_many`."""
    signature = Signature(run.task, run.args, run.kwargs)
    signature.options.update(run.options, **({"queue": run.queue} if run.queue else {}))
    return {
        "signature": run.workflow or signature,
        "at": run.at,
        "after": run.after,
        "key": run.key,
        "max_wait": run.max_wait,
    }


def _span(text: str, workflow: str | None) -> tuple[int, int]:
    if not (workflow and (match := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", text))):
        raise InvalidInput("`span` is that of a box in a workflow's steps, and goes with `workflow`.")
    return int(match[1]), int(match[2])


class RunService(BaseService):
    """Submits, lists, shows, cancels and follows runs."""

    def page(self, after: str | None = None, limit: int = 50, **filters: Any) -> Page[RunView]:
        """List runs, newest first."""
        wanted = self._filter(**filters)
        rows, following = self._store.read(run_search.page, wanted, self._cursor(after), limit)
        return Page[RunView](items=self._run_views(rows), next=None if following is None else str(following))

    def _filter(
        self,
        job: str | None = None,
        state: Collection[str] = (),
        since: datetime | None = None,
        until: datetime | None = None,
        by: str | None = None,
        workflow: str | None = None,
        span: str | None = None,
        **names: Any,
    ) -> run_search.Filter:
        """Turn the fields of `requests.RunFilter` into a filter of stored names and times."""
        exact: dict[str, Any] = {field: as_name(name) for field, name in names.items() if name}
        wanted = run_search.Filter(
            self._access.within,
            as_name(self._access.stored(job)) if job else None,
            check_states(state),
            since=since and self._utc(since),
            until=until and self._utc(until),
            by_planned=by == "planned",
            workflow=self._run_row(workflow).id if workflow else None,
            span=_span(span, workflow) if span else None,
            **exact,
        )
        # A list shows a run that has no job under its task's name. Such a run belongs to no project.
        may_be_task = wanted.within is None and not workflow and wanted.task in (None, wanted.job)
        if wanted.job and may_be_task and not self._store.read(run_search.is_job, wanted.job):
            return replace(wanted, job=None, task=wanted.job, is_jobless=True)
        return wanted

    def _cursor(self, after: str | None) -> int | None:
        """Parse `after`, which is a page's `next` or the whole id of its last run."""
        named = (
            after
            and not after.isdigit()
            and self._store.read(run_search.with_ids, self._access.within, [as_name(after)])
        )
        return int(named[0].seq) if named else cursor(after)

    def submit(self, runs: Iterable[OneShot]) -> Started:
        """Run tasks once, now or later. If one is refused, none is submitted."""
        self._check_operator()
        with self._changing(None):
            handles = submit_many(self._context, map(_as_item, runs), None)
        return Started(ids=[handle.id for handle in handles])

    def show_key(self, key: str) -> RunDetail:
        """The latest run that was submitted with a key."""
        return self.show(self._id_of_key(key))

    def cancel_key(self, key: str) -> Done:
        """Cancel the latest run that was submitted with a key."""
        self._check_operator()
        self._id_of_key(key)
        return self._cancel(None, key=key)

    def _id_of_key(self, key: str) -> str:
        run = Runs(self._context).get(key=key) if self._access.within is None else None
        if run is None:
            raise NotFound(f"No run has the key {key[:220]!r}.")
        return run.id

    def _check_operator(self) -> None:
        if not self._access.everywhere and not self._access.why_read_only:
            raise Forbidden("Only an operator may do this, since a one-shot belongs to no project.")

    def show(self, id: str) -> RunDetail:
        """A run with its attempts, steps, parent and children. The start of an id is enough."""
        row, within = self._run_row(id), self._access.within
        parents = self._store.read(run_search.with_ids, within, [row.parent_id] if row.parent_id else [])
        children = self._store.read(run_search.children, within, row.id, _MAX_CHILDREN)
        children = [child for child in children if not child.workflow_id]  # those are among its steps
        view, *relatives = self._run_views([row, *parents, *children])
        (run,) = self._store.read(runs.with_attempts, [row])
        attempts = [AttemptView.model_validate(attempt) for attempt in run.attempts]
        if self._hides_errors_of(job_of(row)):
            attempts = [
                attempt.model_copy(
                    update={"error": self._error(job_of(row), attempt.error), "traceback": None}
                )
                for attempt in attempts
            ]
        progress = ProgressView.model_validate(run.progress) if run.progress else None
        if progress and view.data_hidden:
            progress.message = None
        return RunDetail(
            **dict(view),
            why=self._why_it_waits(row, view),
            progress=progress,
            steps=self._steps(row),
            failed_step=self._view_of(row.has_steps and self._store.read(workflow_tree.failed_step, row.id)),
            workflow=self._view_of(row.workflow_id),
            attempts=attempts,
            parent=relatives[0] if parents else None,
            children=relatives[len(parents) :],
            actions=self._action_views(self._store.tables.actions.c.run_id == row.id),
        )

    def _why_it_waits(self, row: Row, view: RunView) -> list[str]:
        if row.state not in WAITING and not (row.state == "sent" and not row.started_at):
            return []
        overview = OverviewService(self._context, self._access, self._wording)
        cluster = overview.cluster()
        return explanations.explain_wait(
            view, row.is_postponed, cluster, overview.queues(cluster), self._wording
        )

    def _view_of(self, run_id: str | None) -> RunView | None:
        rows = self._store.read(run_search.with_ids, self._access.within, [run_id]) if run_id else []
        return self._run_views(rows)[0] if rows else None

    def _steps(self, row: Row) -> PartView | None:
        tree = self._store.read(workflow_tree.read, row.id) if row.has_steps else None
        parts = [PartView.model_validate(tree)] if tree else []
        for part in parts:  # the list grows meanwhile
            parts += [*part.parts, *part.link, *part.link_error]
            if part.run:
                part.run.error = self._error(job_of(row), part.run.error)
        return parts[0] if parts else None

    def logs(self, id: str, attempt: int | None = None) -> RunLog:
        """The last lines that one of a run's attempts has logged."""
        row = self._run_row(id)  # before the log, which is stored before the attempt's ending
        if not self._access.sees_data_of(job_of(row)):
            raise Forbidden("A run's log is shown only to those who may see its arguments.")
        log = self._store.read(outputs.log_of, row, attempt)
        attempt = attempt or outputs.latest_attempt(row)
        may_go_on = row.state in UNFINISHED or (row.state == "sent" and not row.started_at)
        return RunLog(
            run_id=row.id,
            attempt=attempt,
            lines=[*log.lines],
            line_count=log.total,
            is_stored_live=call_of(row).logs,
            is_complete=attempt < row.attempt or not may_go_on,
            has_next_attempt=attempt < row.attempt,
        )

    def cancel(self, id: str) -> Done:
        """Cancel a waiting run, or ask a running one to stop."""
        row = self._run_row(id)
        return self._cancel(job_of(row), id=row.id)

    def _cancel(self, job: str | None, **which: str) -> Done:
        with self._changing(job):
            answer = Runs(self._context).cancel(reason=f"Cancelled by {self._access.actor}.", **which)
        if not answer:
            raise Conflict(answer.message)
        return Done(message=answer.message)

    def count_unfinished(self, **filters: Any) -> Counted:
        """Count the runs that a cancel with these filters would apply to."""
        return as_counted(self._unfinished(None, filters))

    def cancel_many(self, all: bool = False, counted: str | None = None, **filters: Any) -> Handled:
        """Cancel the waiting runs that match, and ask the running ones to stop."""
        if not (all or counted is not None or any(value for name, value in filters.items() if name != "by")):
            self._changeable("runs")
            raise InvalidInput("Give a filter or `counted`. To cancel every unfinished run, give `all`.")
        # Newest first: the end of an older run would let one that waits behind it start.
        chosen = [*self._unfinished(counted, filters).values()][::-1]
        states, reason = filters.get("state") or UNFINISHED, f"Cancelled by {self._access.actor}."
        done: dict[str, str] = {}
        with audit.acting_as(self._access.actor):
            for step in paced_chunks(self._store, chosen, _PER_TRANSACTION):
                done |= self._store.write_confirmed(cancelling.cancel_many, step, states, reason)
        return Handled(done=done, refused={})

    def _unfinished(self, counted: str | None, filters: Mapping[str, Any]) -> dict[int, str]:
        within, wanted = self._changeable("runs"), self._filter(**filters)
        if wanted.job:
            self._access.check_change(wanted.job)
        if wanted.states and not {*wanted.states} & {*UNFINISHED}:
            raise InvalidInput("Only a run that is pending, queued or running can be cancelled in bulk.")
        numbers = None if counted is None else decode_counted(counted)
        return self._store.read(run_search.choose_unfinished, replace(wanted, within=within), numbers)

    def follow(self, job: str | None, backlog: int) -> Iterator[list[RunView]]:
        """Yield the last few runs and then, at each step, those that are new or have changed."""
        wanted = self._filter(job)
        _, position = self._store.read(run_search.bounds)
        earlier = self._store.read(run_search.numbered_from, wanted, position - _OUT_OF_ORDER, _PER_POLL)
        known = {row.id: (row.seq, row.state, row.attempt) for row in earlier if row.seq < position}
        unfinished, _ = self._store.read(
            run_search.page, replace(wanted, states=UNFINISHED), position, _PER_POLL
        )
        latest, _ = self._store.read(run_search.page, wanted, position, max(backlog, 1))
        known.update((row.id, (row.seq, row.state, row.attempt)) for row in [*unfinished, *latest])
        yield self._run_views(latest[:backlog][::-1])
        outage = Outage("The database", "Waiting for it.")
        while True:
            floor = position - _OUT_OF_ORDER
            known = {key: seen for key, seen in known.items() if seen[0] >= floor or seen[1] in UNFINISHED}
            older = [key for key, seen in known.items() if seen[0] < floor]
            try:
                rows = self._store.read(run_search.with_ids, wanted.within, older)
                rows += self._store.read(run_search.numbered_from, wanted, floor, _PER_POLL)
                changed = [row for row in rows if known.get(row.id) != (row.seq, row.state, row.attempt)]
                views = self._run_views(changed)
            except StoreUnavailable as error:
                outage.report(error)
                yield []
                continue
            outage.end()
            known.update((row.id, (row.seq, row.state, row.attempt)) for row in changed)
            position = max([position, *(row.seq + 1 for row in rows)])
            yield views
