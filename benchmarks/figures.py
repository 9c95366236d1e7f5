"""Reads the stored figures, and writes them as people read them."""

from statistics import median

OURS = "tempus-postgresql"
LABELS = {
    "tempus-postgresql": "Tempus on PostgreSQL",
    "tempus-mariadb": "Tempus on MariaDB",
    "tempus-sqlite": "Tempus on SQLite",
    "tempus-tracked": "Tempus, to a tracked queue",
    "tempus-signals": "Tempus, with publish signals",
    "tempus-2-replicas": "Tempus, two replicas",
    "tempus-3-replicas": "Tempus, three replicas",
    "celery": "Celery on Redis alone",
    "celery-database": "Celery, results in PostgreSQL",
    "dbos": "DBOS",
    "pgqueuer": "PgQueuer",
    "procrastinate": "Procrastinate",
    "floor": "a bare loop of send_task",
    "redbeat": "RedBeat",
    "stock": "Celery's own beat",
    "django-celery-beat": "django-celery-beat",
    "sqlalchemy-celery-beat": "sqlalchemy-celery-beat",
}


def number(value):
    """Three significant digits."""
    value = float(f"{value:.3g}")
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:g}"


def table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def growth(series):
    """The largest of the last third, against that of the middle third. The first third fills the table."""
    third = len(series) // 3
    return max(series[-third:]) / max(series[third:-third])


def last_third_max(series):
    return max(series[-(len(series) // 3) :])


class Figures:
    def __init__(self, cases):
        self.cases = cases

    def samples(self, case, measure, subject=OURS):
        return self.cases.get(case, {}).get("subjects", {}).get(subject, {}).get(measure, [])

    def get(self, case, measure, subject=OURS, summary=median):
        """None if it was not measured."""
        samples = self.samples(case, measure, subject)
        return summary(samples) if samples else None

    def by_subject(self, case, measure):
        found = {subject: self.get(case, measure, subject) for subject in LABELS}
        return {subject: figure for subject, figure in found.items() if figure is not None}

    def faults(self, case, subject=OURS):
        """How many messages or tasks never came, or came twice."""
        return sum(sum(self.samples(case, fault, subject)) for fault in ("missing", "doubled"))

    def commits(self, *cases):
        return sorted({commit for case in cases for commit in self.cases[case]["commits"].values()})

    def setting(self, *cases):
        """The machine, the commits and the versions behind these cases."""
        machines = sorted({self.cases[case]["machine"] for case in cases})
        versions = {f"{name} {v}" for case in cases for name, v in self.cases[case]["versions"].items()}
        commits = ", ".join(f"`{commit}`" for commit in self.commits(*cases))
        return (
            f"Measured at commit {commits}, on {'; '.join(machines)}, "
            f"with {', '.join(sorted(versions, key=str.lower))}."
        )
