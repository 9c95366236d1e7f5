"""`tempus status`."""

from __future__ import annotations

import click

from celery_tempus.admin.views import ReplicaView, Status, WorkerView
from celery_tempus.cli import output
from celery_tempus.cli.session import Session, json_command
from celery_tempus.model.text import quantity

_MAX_PROBLEMS = 20


@click.command()
@json_command
def status(session: Session) -> None:
    """Judge the cluster. Exits with 1 if something needs a person."""
    found = session.admin.overview.status()
    output.present(found, _print)
    if not found.healthy:
        raise click.exceptions.Exit(1)


def _print(found: Status) -> None:
    verdict, colour = ("Healthy", "green") if found.healthy else ("Unhealthy", "red")
    if found.healthy and found.dead_letters:
        letters = quantity(found.dead_letters, "dead letter")
        verdict, colour = f"Healthy, but nobody has handled {letters}", "yellow"
    output.say(verdict, style=f"bold {colour}")
    for problem in found.problems[:_MAX_PROBLEMS]:
        output.say(f"  - {problem.message}")
    if len(found.problems) > _MAX_PROBLEMS:
        output.say(f"  and {len(found.problems) - _MAX_PROBLEMS:,} more")
    output.say()
    processes = [
        ("leader", found.leader or "none"),
        ("replicas", "\n".join(map(_replica, found.replicas)) or "none"),
        ("workers", "\n".join(map(_worker, found.workers)) or "none with Tempus"),
        ("lateness", output.duration(found.lateness)),
    ]
    dead_letters = f"{found.dead_letters:,}; see `dlq list`" if found.dead_letters else "0"
    output.facts(
        [
            *([] if found.processes_hidden else processes),
            ("jobs", f"{found.jobs:,}"),
            ("dead letters", dead_letters),
        ]
    )


def _replica(replica: ReplicaView) -> str:
    trouble = "" if replica.is_serving else ", not scheduling"
    return f"{replica.name}, connected {output.relative(replica.started_at)}{trouble}"


def _worker(worker: WorkerView) -> str:
    queues = ", ".join(worker.queues) or "no queue"
    return f"{worker.name} on {queues}{', stopping' if worker.is_stopping else ''}"
