"""The schedulers. Each module is imported by that scheduler's app, so this one stays light.

A module has `configure(app, database_url)`, `prepare(app)`, which makes the tables, and `store(app, jobs)`.
"""

from datetime import datetime, timezone
from typing import NamedTuple

DAY = 86_400


class Jobs(NamedTuple):
    """Interval jobs that are next due at the timestamp `due`."""

    prefix: str
    count: int
    every: float
    due: float

    @property
    def names(self):
        return [f"{self.prefix}{number}" for number in range(self.count)]

    @property
    def last_run_at(self):
        return datetime.fromtimestamp(self.due - self.every, timezone.utc)
