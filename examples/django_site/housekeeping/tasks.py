from celery import shared_task
from django.contrib.sessions.models import Session
from django.utils import timezone

from celery_tempus import Retry, scheduled


@scheduled("0 3 * * *", name="clear_sessions", retry=Retry(attempts=3, delay=60))
@shared_task
def clear_sessions():
    deleted, _ = Session.objects.filter(expire_date__lt=timezone.now()).delete()
    return deleted
