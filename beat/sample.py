"""One job, so that the Compose stack has something to show. Loaded by CELERY_IMPORTS=sample."""

from celery import shared_task

from celery_tempus import Every, current_run, scheduled


@scheduled(Every(seconds=5), name="hello")
@shared_task
def hello():
    return f"Hello from the run planned for {current_run().planned_at:%H:%M:%S}"
