import logging

from celery import shared_task
from django.db import transaction

from celery_tempus import SingletonTask, TempusTask, report_progress


@shared_task
def work(*args, **kwargs):
    return [args, kwargs]


@shared_task
def takes_one(only):
    return only


@shared_task(base=TempusTask)
def confirm(order):
    return order


@shared_task(base=SingletonTask)
def reindex():
    return None


@shared_task(base=TempusTask, bind=True)
def retry_inside_atomic(self):
    with transaction.atomic():
        if not self.request.retries:
            confirm.delay("rolled back")
            raise self.retry(countdown=0)
        confirm.delay("committed")
    return self.request.retries


@shared_task
def fail(**kwargs):
    report_progress(3, 7)
    logging.getLogger("shop").warning("Halfway there")
    raise RuntimeError("It broke")
