"""Explains in sentences why a job ran or did not, and why a run waits, the likeliest cause first."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from operator import attrgetter
from typing import NamedTuple

from celery_tempus.admin.views import RunView, Status
from celery_tempus.admin.wording import Wording
from celery_tempus.model.job import StoredJob
from celery_tempus.model.run import NOT_RUN, UNFINISHED

_INSTANT = attrgetter("planned_at")
_OVERDUE = timedelta(seconds=10)
_STAMP = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC")  # as `model.text.stamp` writes it


class Queues(NamedTuple):
    """What is known of which queues have a worker."""

    served: Collection[str]  # by a Tempus worker
    unserved: Collection[str]  # by any worker, as the broker has told

    def has_no_worker_for(self, run: RunView) -> bool:
        if run.state == "sent":
            return run.queue in self.unserved
        return run.state == "queued" and run.queue not in self.served


def explain_job(
    job: StoredJob,
    runs: Sequence[RunView],
    missed_deadline: tuple[datetime, datetime] | None,
    dead_letters: int,
    cluster: Status,
    queues: Queues | None,
    wording: Wording,
) -> list[str]:
    sentences = [*_about_schedule(job, cluster, wording), *_about_runs(runs, queues, wording)]
    _ = wording.translations.gettext
    if missed_deadline:
        time, deadline = (wording.time(moment, job.zone) for moment in missed_deadline)
        sentence = _("It missed its deadline: the run of {time} had not succeeded by {deadline}.")
        sentences.append(sentence.format(time=time, deadline=deadline))
    if dead_letters:
        sentences.append(_("Dead letters that nobody has handled: {n}.").format(n=dead_letters))
    return sentences


def explain_wait(
    run: RunView, is_postponed: bool, cluster: Status, queues: Queues | None, wording: Wording
) -> list[str]:
    """Say why a run has not started. Where it waits in a line, its `reason` has the limit and its place."""
    _ = wording.translations.gettext
    if queues and queues.has_no_worker_for(run):
        sentence = _("It waits in the queue {queue}, which has no worker.")
    elif run.state == "sent":
        sentence = _("No worker has reported on it. A worker without Tempus never does.")
    elif run.state == "queued":
        sentence = _("It waits in the queue {queue} for a free worker.")
    elif run.waiting_for == "steps":
        sentence = _("It waits for the steps before it.") if run.workflow_id else _("It waits for its steps.")
    elif run.waiting_for == "overlap":
        sentence = _("It waits for an earlier run to end, since the two may not overlap.")
    elif run.waiting_for == "limit":
        sentence = "" if run.place else _("It waits for room under a limit.")
    elif is_postponed:
        sentence = _("The broker has refused its message for now. Beat keeps trying.")
    elif run.due_at > cluster.now:
        sentence = _("It is not due until {time}.")
    else:
        sentence = _("It has been due since {time}, and waits for beat to send it.")
    sentence = sentence.format(queue=run.queue, time=wording.time(run.due_at, run.zone))
    return [*(_about_beat(cluster, wording) if run.state == "pending" else ()), *filter(None, [sentence])]


def with_local_times(reason: str, zone: str, wording: Wording) -> str:
    """Rewrite the times in a stored reason, which are in UTC, in the zone of the times around it."""

    def local(match: re.Match[str]) -> str:
        with suppress(ValueError):  # a person may have typed the reason
            return wording.time(datetime.fromisoformat(match[1]).replace(tzinfo=timezone.utc), zone)
        return match[0]

    return _STAMP.sub(local, reason)


def _about_beat(cluster: Status, wording: Wording) -> Iterator[str]:
    _, kinds = wording.translations.gettext, {problem.kind for problem in cluster.problems}
    if "database_read_only" in kinds:
        yield _("The database is read-only, so nothing starts.")
    elif not cluster.scheduler_alive:
        yield _("No beat is running, so nothing starts.")
    elif "not_sending" in kinds:
        yield _("Beat is running but sends nothing. Its broker is probably down; its log has the cause.")


def _about_schedule(job: StoredJob, cluster: Status, wording: Wording) -> Iterator[str]:
    _ = wording.translations.gettext
    yield from _about_beat(cluster, wording)
    if job.problem:
        yield _("It cannot be scheduled. {problem}").format(problem=job.problem)
    elif job.paused_until:
        yield _("It is paused until {time}: {reason}").format(
            time=wording.time(job.paused_until, job.zone), reason=job.pause_reason
        )
    elif job.paused:
        yield _("It is paused: {reason}").format(reason=job.pause_reason)
    elif not job.schedule:
        yield _("It has no schedule, so it runs only by a link or by hand.")
    elif job.max_runs and job.run_count >= job.max_runs:
        yield wording.translations.ngettext(
            "It has had the one run that max_runs allows.",
            "It has had the {n} runs that max_runs allows.",
            job.max_runs,
        ).format(n=job.max_runs)
    elif job.next_run_at is None:
        yield _("Its schedule has no instant left.")
    elif cluster.now - job.next_run_at > _OVERDUE:
        yield _("It has been due since {time}, and no beat has planned it.").format(
            time=wording.time(job.next_run_at, job.zone)
        )


def _about_runs(history: Sequence[RunView], queues: Queues | None, wording: Wording) -> Iterator[str]:
    _ = wording.translations.gettext
    if not history:
        yield _("It has not run yet.")
    unfinished = [run for run in history if run.state in UNFINISHED]
    # By their instants, so that a backfill does not hide how the latest one went.
    ended = sorted((run for run in history if run.state not in UNFINISHED), key=_INSTANT, reverse=True)
    # After a skip, the last run that really ran is of interest too.
    last_tried = (
        [run for run in ended if run.state not in NOT_RUN][:1] if ended and ended[0].state in NOT_RUN else []
    )
    for run in [*unfinished[-1:], *ended[:1], *last_tried]:
        yield (
            _about_run(run, queues, wording)
            .format(
                time=wording.time(run.planned_at, run.zone),
                queue=run.queue,
                worker=run.worker,
                error=run.error,
                reason=with_local_times(run.reason or "", run.zone, wording),
            )
            .strip()
        )


def _about_run(run: RunView, queues: Queues | None, wording: Wording) -> str:
    _ = wording.translations.gettext
    if queues and queues.has_no_worker_for(run):
        return _("The run of {time} waits in the queue {queue}, which has no worker.")
    if run.waiting_for == "steps":
        return _("The run of {time} waits for its steps. {reason}")
    if run.waiting_for == "limit":
        return _("The run of {time} waits for a limit. {reason}")
    return {
        "pending": _("The run of {time} waits for its time or its turn. {reason}"),
        "queued": _("The run of {time} waits in the queue {queue}."),
        "running": _("The run of {time} is running on {worker}."),
        "sent": _(
            "The run of {time} was sent to the queue {queue}, where no worker has reported on it. {reason}"
        ),
        "failed": _("The run of {time} failed: {error}"),
        "timeout": _("The run of {time} ran out of time. {reason}"),
        "lost": _("The run of {time} was lost. {reason}"),
        "succeeded": _("The run of {time} succeeded."),
    }.get(run.state) or _("The run of {time} did not take place. {reason}")
