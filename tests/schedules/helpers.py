from datetime import datetime

from hypothesis import HealthCheck, settings

from celery_tempus.schedules import Schedule, Timetable

NY = "America/New_York"  # in 2027: no 02:00-02:59 on 14 March, 01:00-01:59 twice on 7 November

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=120, suppress_health_check=list(HealthCheck)
)


def utc(text: str) -> datetime:
    return datetime.fromisoformat(text + "+00:00")


def chain(source: Schedule | Timetable, after: datetime, count: int) -> list[datetime]:
    """Up to `count` successive instants."""
    instants: list[datetime] = []
    while len(instants) < count and (found := source.next_after(after)):
        instants.append(after := found)
    return instants
