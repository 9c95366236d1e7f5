"""Explains in sentences why a job ran or did not, the likeliest cause first."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from operator import attrgetter
from typing import NamedTuple

from celery_tempus.admin.views import RunView, Status
from celery_tempus.admin.wording import Wording
from celery_tempus.model.job import StoredJob
from celery_tempus.model.run import NOT_RUN, UNFINISHED

_INSTANT = attrgetter("planned_at")
_OVERDUE = timedelta(seconds=10)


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
    dead_letters: int,
    cluster: Status,
    queues: Queues | None,
    wording: Wording,
) -> list[str]:
    sentences = [*_about_schedule(job, cluster, wording), *_about_runs(runs, queues, wording)]
    if dead_letters:
        _ = wording.translations.gettext
        sentences.append(_("Dead letters that nobody has handled: {n}.").format(n=dead_letters))
    return sentences


def _about_schedule(job: StoredJob, cluster: Status, wording: Wording) -> Iterator[str]:
    _ = wording.translations.gettext
    if not cluster.scheduler_alive:
        yield _("No beat is running, so nothing starts.")
    elif any(problem.kind == "not_sending" for problem in cluster.problems):
        yield _("Beat is running but sends nothing. Its broker is probably down; its log has the cause.")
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
        yield _("It has had the {n} runs that max_runs allows.").format(n=job.max_runs)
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
                reason=run.reason or "",
            )
            .strip()
        )


def _about_run(run: RunView, queues: Queues | None, wording: Wording) -> str:
    _ = wording.translations.gettext
    if queues and queues.has_no_worker_for(run):
        return _("The run of {time} waits in the queue {queue}, which has no worker.")
    if run.waiting_for == "steps":
        return _("The run of {time} waits for its steps. {reason}")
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
