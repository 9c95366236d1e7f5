"""Each target, and its verdict from the figures."""

import operator
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from benchmarks.figures import OURS, Figures, growth, last_third_max

DATABASE_PEERS = ("sqlalchemy-celery-beat", "django-celery-beat")
RELATIONS = {"at most": operator.le, "under": operator.lt, "at least": operator.ge}
FLAT = 1.1  # how much a size may grow, and still count as level


class Target(NamedTuple):
    what: str
    figure: Callable  # of `read(case, measure, subject, summary)`
    limit: float
    unit: str
    relation: str = "at most"
    goal: float | None = None

    def judge(self, cases):
        """The figure; "met", "missed" or "not measured"; and the commits that it was measured at."""
        used = set()

        def read(case, measure, subject=OURS, summary=median):
            used.add((case, subject))
            return summary(cases[case]["subjects"][subject][measure])

        try:
            figure = self.figure(read)
        except (KeyError, ZeroDivisionError):  # A tiny --scale can leave nothing to compare with.
            return None, "not measured", []
        # A time means nothing if messages were left out or repeated.
        is_sound = not any(Figures(cases).faults(*cell) for cell in used if cell[1].startswith("tempus"))
        verdict = "met" if is_sound and RELATIONS[self.relation](figure, self.limit) else "missed"
        return figure, verdict, sorted({cases[case]["commits"][subject] for case, subject in used})


def _one(case, measure, subject=OURS, summary=max):
    return lambda read: read(case, measure, subject, summary)


def _against(case, measure, other, subject=OURS):
    return lambda read: read(case, measure, subject) / read(case, measure, other)


def _ratio(case, measure, base, summary=median):
    return lambda read: read(case, measure, OURS, summary) / read(case, base, OURS, summary)


def _growth(read):
    return read("burst-100k", "last_s") / read("burst-10k", "last_s")


def _full_against_redbeat(read):
    return _against("full-store", "full_first_firing_s", "redbeat")(read)


def _saving(read):
    return read("save-many", "store_s") / min(read("save-many", "store_s", peer) for peer in DATABASE_PEERS)


def _tracking(read):
    return read("overhead", "tracked_task_ms") - read("overhead", "plain_task_ms")


def _delay(read):
    return (_ratio("overhead", "tempus_delay_us", "celery_delay_us", min)(read) - 1) * 100


def _new_connections(read):
    return read("soak", "end_connections") - read("soak", "early_connections")


def _bulk(read):
    return read("bulk", "calls_per_s") / read("tasks", "calls_per_s", "celery")


def _link(read):
    return read("steps", "relay_ms") / read("steps", "chain_ms", "celery")


def _pruning_lag(read):
    return read("history", "oldest_s", summary=last_third_max) / read("history", "keep_s")


def _workflow_memory(read):
    """Growth of under a megabyte is the allocator's noise."""
    return read("workflows", "growth_mb_100k") / max(read("workflows", "growth_mb_10k"), 1)


TASKS = [
    Target(
        "`.delay()` one by one, against Celery",
        _against("tasks", "calls_per_s", "celery"),
        0.45,
        "x",
        "at least",
        0.6,
    ),
    Target("`submit_many` of 100,000, against Celery one by one", _bulk, 4, "x", "at least", 10),
    Target(
        "empty tasks a second, against Celery",
        _against("tasks", "tasks_per_s", "celery"),
        0.6,
        "x",
        "at least",
        0.8,
    ),
    Target(
        "empty tasks a second, against DBOS (a goal)",
        _against("tasks", "tasks_per_s", "dbos"),
        1,
        "x",
        "at least",
    ),
    Target("a hop by a link, against Celery's chain", _link, 1.5, "x", goal=1),
    Target(
        "a hop in a workflow, against Celery's chain",
        _against("steps", "chain_ms", "celery"),
        1.5,
        "x",
        goal=1,
    ),
    Target(
        "1,000 steps and a join, against Celery's chord",
        _against("steps", "fan_out_s", "celery"),
        1.5,
        "x",
        goal=1,
    ),
    Target(
        "connections of four workers of eight children, and a beat",
        _one("connections", "connections"),
        12,
        "",
    ),
    *(
        Target(
            f"history at full rate: {label}, last third against middle",
            _one("history", key, summary=growth),
            FLAT,
            "x",
        )
        for label, key in (("tables", "table_mb"), ("indexes", "index_mb"))
    ),
    Target("history at full rate: the oldest run, against the retention", _pruning_lag, 2, "x"),
]

SCHEDULER = [
    Target(
        "1,000 due at once: the last, against RedBeat", _against("burst-1k", "last_s", "redbeat"), 1 / 3, "x"
    ),
    Target(
        "10,000 due at once: the last, against RedBeat",
        _against("burst-10k", "last_s", "redbeat"),
        0.2,
        "x",
        goal=0.1,
    ),
    Target(
        "10,000 due at once, with publish signals: against RedBeat without",
        _against("burst-10k", "last_s", "redbeat", "tempus-signals"),
        0.4,
        "x",
    ),
    *(
        Target(
            f"{size} due at once: against a bare loop (a goal)", _against(case, "last_s", "floor"), 1.1, "x"
        )
        for size, case in (("1,000", "burst-1k"), ("10,000", "burst-10k"))
    ),
    Target("100,000 due at once: against 10,000", _growth, 11, "x"),
    Target("100,000 due at once: peak memory", _one("burst-100k", "peak_mb"), 200, " MB", "under"),
    Target(
        "a job of every second among 10,000: worst delay", _one("burst-10k", "frequent_late_s"), 0.5, " s"
    ),
    Target("one job: lateness, p99", _one("single", "p99_ms"), 10, " ms"),
    Target("one job: earliest", _one("single", "earliest_ms", summary=min), 0, " ms", "at least"),
    Target("one job: drift, first quarter to last", lambda read: abs(read("single", "drift_ms")), 2, " ms"),
    *(
        Target(
            f"full store: {label}, against empty",
            _ratio("full-store", f"full_{key}", f"empty_{key}"),
            1.2,
            "x",
        )
        for label, key in (("start-up", "first_firing_s"), ("lateness", "late_ms"), ("memory", "rss_mb"))
    ),
    Target("full store: memory", _one("full-store", "full_rss_mb"), 100, " MB", "under"),
    Target(
        "full store: CPU, with a job of every second",
        _one("full-store", "full_cpu_percent"),
        1,
        " %",
        "under",
    ),
    *(
        Target(f"full store, every extra: {label}", _one("full-store", f"extras_{key}"), limit, unit, "under")
        for label, key, limit, unit in (
            ("CPU, idle", "idle_cpu_percent", 0.5, " %"),
            ("CPU, with a job of every second", "cpu_percent", 0.5, " %"),
            ("memory", "rss_mb", 100, " MB"),
        )
    ),
    Target("full store: first firing, against RedBeat", _full_against_redbeat, 2.5, "x"),
    Target(
        "10,000 unchanged entries: first firing, against stock",
        _against("declared", "first_firing_s", "stock"),
        1,
        "x",
    ),
    Target("100,000 periodic tasks: idle CPU", _one("periodic-tasks", "cpu_percent"), 3, " %", "under"),
    *(
        Target(f"100,000 periodic tasks: {what}", _one("periodic-tasks", measure), limit, " s")
        for what, measure, limit in (
            ("worst delay of a job of every second in a reload", "reload_late_s", 0.5),
            ("a saved row takes effect", "save_s", 1),
            ("a bulk update takes effect", "bulk_update_s", 1),
        )
    ),
    Target("`save_many` of 100,000: against the fastest bulk insert", _saving, 2, "x"),
    Target("a tracked no-op task: more than a plain one", _tracking, 2, " ms"),
    Target("an untracked `.delay()`: more than Celery alone", _delay, 2, " %"),
    *(
        Target(
            f"500 runs a second: {label}, end against start",
            _ratio("soak", f"end_{key}", f"early_{key}"),
            limit,
            "x",
        )
        for label, key, limit in (
            ("lateness", "late_ms", 1.2),
            ("memory", "rss_mb", 1.1),
            ("rows", "rows", 1.2),
        )
    ),
    Target("500 runs a second: connections added", _new_connections, 0, ""),
]

PAGES = ("overview", "jobs", "job", "form", "runs", "run", "dead_letters", "projects", "docs")


def _slowest_page(subject):
    return lambda read: max(read("console", f"{page}_ms", subject, max) for page in PAGES)


LIMITS = [
    Target(
        "100,000 wait for one key: another key's start, at worst",
        _one("limits", "other_key_ms"),
        100,
        " ms",
    ),
    Target("100,000 wait for one key: beat's CPU", _one("limits", "idle_cpu_percent"), 1, " %", "under"),
    Target(
        "a limited run: 10,000 keys against ten",
        _ratio("limits", "many_keys_run_ms", "ten_keys_run_ms"),
        1,
        "x",
    ),
    Target("a limit of 100 a second: starts a second", _one("limits", "starts_per_s"), 95, "", "at least"),
]

WORKFLOWS = [
    Target(
        "a step in a workflow of 100,000, against one in 1,000",
        _ratio("workflows", "step_ms_100k", "step_ms_1k"),
        1.5,
        "x",
    ),
    Target(
        "memory added for 100,000 steps, against 10,000",
        _workflow_memory,
        12,
        "x",
    ),
    Target(
        "a job of every second during a workflow of 100,000: its worst delay",
        _one("workflows", "tick_s_100k"),
        0.5,
        " s",
    ),
]

AT_FULL_SIZE = [
    *(
        Target(
            f"{label}: hot statements that scan or sort a big table",
            _one("plans", "bad_statements", f"tempus-{label.lower()}", sum),
            0,
            "",
        )
        for label in ("PostgreSQL", "MariaDB", "SQLite")
    ),
    *(
        Target(
            f"{label}: the console's slowest page",
            _slowest_page(f"tempus-{label.lower()}"),
            200,
            " ms",
            "under",
        )
        for label in ("PostgreSQL", "SQLite")
    ),
]

REPLICAS = [
    Target(f"{label}: {what}", _one("replicas", measure, f"tempus-{label.lower()}"), limit, unit)
    for label in ("PostgreSQL", "MariaDB")
    for what, measure, limit, unit in (
        ("a frequent job's delay after `kill -9` of one of three", "kill_delay_s", 0.5, " s"),
        ("the batch that a killed replica held goes out", "held_batch_s", 3, " s"),
        ("hold-up by a replica frozen in a transaction", "frozen_delay_s", 3, " s"),
        ("a new leader after a clean stop", "stop_takeover_s", 1, " s"),
        ("a due job, from `save` to the broker, with pub/sub", "pubsub_save_ms", 100, " ms"),
        ("from `jobs.run` to the broker, with pub/sub", "pubsub_run_ms", 100, " ms"),
        ("from killing a worker to `lost`", "lost_s", 30, " s"),
    )
]

TARGETS = {
    "Durable tasks": TASKS,
    "The scheduler": SCHEDULER,
    "Limits": LIMITS,
    "Workflows": WORKFLOWS,
    "Queries on a full store": AT_FULL_SIZE,
    "Failover and sync": REPLICAS,
}
