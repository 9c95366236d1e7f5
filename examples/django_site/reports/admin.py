from django.contrib import admin

from reports.models import Report, ReportSchedule

admin.site.register([Report, ReportSchedule])
