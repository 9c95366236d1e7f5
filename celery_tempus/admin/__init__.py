"""What people and keys ask of the store. The command line, the pages and the API are fronts over this."""

from __future__ import annotations

from celery_tempus.admin.charts import ChartsDesk
from celery_tempus.admin.dlq import DlqDesk
from celery_tempus.admin.jobs import JobsDesk
from celery_tempus.admin.overview import OverviewDesk
from celery_tempus.admin.projects import ProjectsDesk
from celery_tempus.admin.runs import RunsDesk
from celery_tempus.admin.words import ENGLISH, Wording
from celery_tempus.context import Context
from celery_tempus.model.access import Access


class Desk:
    """Every answer is confined to `access` and has its secrets masked. Every change is recorded."""

    def __init__(self, context: Context, access: Access, wording: Wording = ENGLISH) -> None:
        self.access = access
        self.jobs = JobsDesk(context, access, wording)
        self.runs = RunsDesk(context, access, wording)
        self.dlq = DlqDesk(context, access, wording)
        self.charts = ChartsDesk(context, access, wording)
        self.projects = ProjectsDesk(context, access, wording)
        self.overview = OverviewDesk(context, access, wording)
