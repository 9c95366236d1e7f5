"""Tasks for operating Tempus from anywhere that can send one."""

from __future__ import annotations

import logging
from typing import Any

from celery import Celery, Task

from celery_tempus.api.dlq import DeadLetters
from celery_tempus.context import Context

logger = logging.getLogger("celery_tempus")


def install(app: Celery) -> None:
    app.task(name="tempus.replay_dlq", bind=True, shared=False)(replay_dlq)


def replay_dlq(task: Task, **choice: Any) -> list[dict[str, str]]:
    """Takes the arguments of `tempus.dlq.replay`. Returns each dead letter's id with that of its new run."""
    replays = DeadLetters(Context.of(task.app)).replay(**choice)
    for refusal in replays.refused.values():
        logger.warning("%s", refusal)
    return [{"dead_letter": replay.parent_id, "run": replay.id} for replay in replays]
