"""What people and API keys may ask and do: access rules, masking, the audit trail and the HTTP routes.

The command line, Flower's pages and the HTTP API all call `Admin`. It makes its changes through `api/`,
as `tempus.*` does, and reads through `queries/`. Nothing here knows a web framework.
"""

from __future__ import annotations

from celery_tempus.admin.actions import ActionService
from celery_tempus.admin.charts import ChartService
from celery_tempus.admin.dlq import DeadLetterService
from celery_tempus.admin.jobs import JobService
from celery_tempus.admin.limits import LimitService
from celery_tempus.admin.overview import OverviewService
from celery_tempus.admin.projects import ProjectService
from celery_tempus.admin.runs import RunService
from celery_tempus.admin.wording import ENGLISH, Wording
from celery_tempus.context import Context
from celery_tempus.model.access import Access


class Admin:
    """Every action and query, limited to one caller's `access`. Secrets are masked and changes audited."""

    jobs: JobService
    runs: RunService
    dlq: DeadLetterService
    actions: ActionService
    limits: LimitService
    charts: ChartService
    projects: ProjectService
    overview: OverviewService

    def __init__(self, context: Context, access: Access, wording: Wording = ENGLISH) -> None:
        self.access = access
        self.jobs = JobService(context, access, wording)
        self.runs = RunService(context, access, wording)
        self.dlq = DeadLetterService(context, access, wording)
        self.actions = ActionService(context, access, wording)
        self.limits = LimitService(context, access, wording)
        self.charts = ChartService(context, access, wording)
        self.projects = ProjectService(context, access, wording)
        self.overview = OverviewService(context, access, wording)
