from celery import shared_task
from django.contrib.auth import get_user_model
from django.core.mail import send_mail

from celery_tempus import current_run
from reports.models import Report


@shared_task
def send_report(customer_id):
    customer = get_user_model().objects.get(pk=customer_id)
    if not customer.email:
        raise ValueError(f"{customer} has no e-mail address.")
    # A retry has the same planned time, so it makes no second report.
    report, _ = Report.objects.get_or_create(customer=customer, as_of=current_run().planned_at)
    send_mail("Your report", f"Your figures as of {report.as_of}.", None, [customer.email])
    return report.pk
