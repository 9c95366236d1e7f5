from django.contrib.auth.decorators import login_required
from django.forms import modelform_factory
from django.shortcuts import redirect, render
from mysite.celery import tempus

from reports.models import ReportSchedule

ScheduleForm = modelform_factory(ReportSchedule, fields=["schedule", "timezone"])


@login_required
def my_reports(request):
    chosen = ReportSchedule.objects.filter(customer=request.user).first()
    shown = chosen and {"words": chosen.get_schedule_display(), "job": tempus.jobs.get(chosen.job_name)}
    form = ScheduleForm(request.POST or None, instance=chosen or ReportSchedule(customer=request.user))
    if form.is_valid():
        form.save()
        return redirect("reports")
    reports = request.user.report_set.order_by("-as_of")[:20]
    return render(request, "reports/mine.html", {"form": form, "reports": reports, **(shown or {})})
