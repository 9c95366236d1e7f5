"""Jobs in a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich.text import Text

from celery_tempus.admin.definition_lines import entries
from celery_tempus.admin.views import JobDetail, JobView
from celery_tempus.admin.wording import ENGLISH
from celery_tempus.cli import output
from celery_tempus.cli.runs import print_actions, print_runs

_SHOWN_APART = ("name", "task", "schedule", "timezone", "description", "paused")


def print_jobs(jobs: Sequence[JobView]) -> None:
    rows: Iterable[list[output.Cell]] = ([job.name, _schedule(job), _next(job), _last(job)] for job in jobs)
    output.table(["job", "schedule", "next run", "last run"], rows, rigid=("next run", "last run"))


def _schedule(job: JobView) -> Text:
    details = [
        *([job.schedule] if isinstance(job.schedule, str) else []),
        *([job.timezone] if job.schedule else []),
    ]
    return output.text(job.schedule_in_words) + output.text(
        f"\n{', '.join(details)}" if details else "", "dim"
    )


def _next(job: JobView) -> Text | str:
    if job.problem or job.paused:
        return output.text("broken", "bold red") if job.problem else output.text("paused", "yellow")
    return output.text("ended", "dim") if job.ended else output.brief(job.next_run_at, job.timezone)


def _last(job: JobView) -> Text | str:
    if not job.recent:
        return "never"
    return (
        output.state(job.recent[0].state)
        + f"\n{output.relative(job.recent[0].finished_at or job.recent[0].planned_at)}"
    )


def print_saved(job: JobDetail) -> None:
    following = " It has no instant left, so it will not run." if job.ended else ""
    for instant in job.upcoming[:1]:
        following = (
            f" It next runs at {output.local(instant.at, job.timezone)}. {instant.note or ''}".rstrip()
        )
    output.say(f"Job {job.name!r} is saved. {job.schedule_in_words}.{following}")


def print_job(job: JobDetail) -> None:
    output.say(job.name, style="bold")
    for sentence in job.why:
        output.say(f"  {sentence}")
    output.say()
    upcoming = (
        f"{output.local(instant.at, job.timezone)} {instant.note or ''}".strip()
        for instant in job.upcoming[:3]
    )
    expression = f" ({job.schedule})" if isinstance(job.schedule, str) else ""
    output.facts(
        [
            ("description", job.description),
            ("task", job.task),
            ("schedule", job.schedule_in_words + expression),
            ("timezone", job.timezone),
            ("next runs", "\n".join(upcoming)),
            ("last success", output.local(job.last_success_at, job.timezone)),
            ("declared in", job.origin),
            *(
                (entry.field, "\n".join(entry.lines))
                for entry in entries(job.definition, ENGLISH.translations.gettext)
                if entry.field not in _SHOWN_APART
            ),
            (
                "follows",
                ", ".join(f"{link.source} (on {link.on})" for link in job.links if link.target == job.name),
            ),
        ]
    )
    if job.history:
        output.heading("Latest runs")
        print_runs(job.history[:10], with_job=False)
    print_actions(job.actions[:5])
