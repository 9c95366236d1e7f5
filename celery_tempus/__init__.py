"""Every scheduled run happens once, on time, and leaves a row."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from celery_tempus.app import Tempus
    from celery_tempus.decorator import scheduled
    from celery_tempus.errors import NoRetry, RunFailed
    from celery_tempus.model.job import Job
    from celery_tempus.model.limit import Limit
    from celery_tempus.model.link import Link
    from celery_tempus.model.retry import Retry
    from celery_tempus.model.run import Run
    from celery_tempus.scheduler.beat import Scheduler
    from celery_tempus.schedules import At, Calendar, Cron, Every, RRule
    from celery_tempus.tasks import SingletonTask, TempusTask
    from celery_tempus.worker.current import current_run, report_progress

__all__ = [
    "At",
    "Calendar",
    "Cron",
    "Every",
    "Job",
    "Limit",
    "Link",
    "NoRetry",
    "RRule",
    "Retry",
    "Run",
    "RunFailed",
    "Scheduler",
    "SingletonTask",
    "Tempus",
    "TempusTask",
    "current_run",
    "report_progress",
    "scheduled",
]

# Loaded on first use, because every `celery` command imports this package.
_MODULES = {
    "At": "schedules",
    "Calendar": "schedules",
    "Cron": "schedules",
    "Every": "schedules",
    "Job": "model.job",
    "Limit": "model.limit",
    "Link": "model.link",
    "NoRetry": "errors",
    "RRule": "schedules",
    "Retry": "model.retry",
    "Run": "model.run",
    "RunFailed": "errors",
    "Scheduler": "scheduler.beat",
    "SingletonTask": "tasks",
    "Tempus": "app",
    "TempusTask": "tasks",
    "current_run": "worker.current",
    "report_progress": "worker.current",
    "scheduled": "decorator",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
