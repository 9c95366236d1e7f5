"""The built-in task `tempus.http`, with its request and transport. httpx is imported only when one runs."""

from __future__ import annotations

from typing import Any

from celery import Celery, Task
from celery.exceptions import SoftTimeLimitExceeded

from celery_tempus.errors import HttpTimeout, NoRetry
from celery_tempus.http_jobs.reply import Reply
from celery_tempus.model.http_call import HTTP_TASK

_DEFAULT_TIMEOUT = 30
_STATUS_ONLY = len("{'status': 200")


def install(app: Celery) -> None:
    # The run's row has the reply. A copy in the result backend or the log would escape its access rules.
    app.task(name=HTTP_TASK, bind=True, shared=False, ignore_result=True, resultrepr_maxsize=_STATUS_ONLY)(
        http
    )


def http(task: Task, /, *passed_result: Any, **call: Any) -> Any:
    hard, soft = task.request.timelimit or (None, None)
    limit, reply = soft or hard or _DEFAULT_TIMEOUT, Reply()
    try:
        from celery_tempus.http_jobs.calling import perform

        return perform(task, call, reply, limit)
    except ImportError:
        raise NoRetry("This worker lacks httpx. Install it: pip install httpx") from None
    except SoftTimeLimitExceeded:
        # The pool's clock started before ours, by as long as the claim and that import took.
        raise HttpTimeout(f"No whole reply came within {limit:g} s.", reply.result()) from None
