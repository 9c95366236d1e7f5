"""The page for users, from `performance.md.j2`. What has no figure is left out of it."""

import re
from pathlib import Path
from statistics import median
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from benchmarks.figures import LABELS, OURS, Figures, growth, last_third_max, number, table
from benchmarks.targets import FLAT, PAGES


class Column(NamedTuple):
    case: str
    measure: str
    head: str
    unit: str = ""
    more_is_better: bool = False


CALLS = Column("tasks", "calls_per_s", "calls a second, one by one", more_is_better=True)
BULK = Column("bulk", "calls_per_s", "calls a second, in bulk", more_is_better=True)
TASKS = Column("tasks", "tasks_per_s", "empty tasks a second", more_is_better=True)
CONNECTIONS = Column("connections", "connections", "database connections")
RELAY = Column("steps", "relay_ms", "a hop, from task to task", " ms")
CHAIN = Column("steps", "chain_ms", "a hop in a chain", " ms")
FAN_OUT = Column("steps", "fan_out_s", "a fan-out and its join", " s")
TASK_COLUMNS, STEP_COLUMNS = (CALLS, BULK, TASKS, CONNECTIONS), (RELAY, CHAIN, FAN_OUT)
BURSTS = ("burst-1k", "burst-10k")
BURST = Column("burst-10k", "last_s", "a burst of jobs", " s")
START = Column("full-store", "full_first_firing_s", "beat's start on a full store", " s")
SAVING = Column("save-many", "store_s", "saving many jobs at once", " s")
# The other cases are only in the scorecard.
SHOWN = (
    *("tasks", "bulk", "connections", "steps", "workers", "history", "pruning", *BURSTS, "burst-100k"),
    *("single", "full-store", "save-many", "console", "limits", "workflows", "replicas"),
)
FAILOVER = (
    ("after `kill -9` of one of three replicas, a frequent job is late by", "kill_delay_s", " s"),
    ("the batch that a killed replica held goes out after", "held_batch_s", " s"),
    ("a replica that froze in a transaction holds the others up for", "frozen_delay_s", " s"),
    ("a new leader takes over from one that stopped after", "stop_takeover_s", " s"),
    ("a new leader takes over from one that was killed after", "kill_takeover_s", " s"),
    ("a killed worker's run is `lost` after", "lost_s", " s"),
    ("a job that is saved when due reaches the broker after", "pubsub_save_ms", " ms"),
    ("the same without Redis's pub/sub", "polling_save_ms", " ms"),
)


def render(cases, template="performance.md.j2"):
    figures = Figures({case: cases[case] for case in SHOWN if case in cases})
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["n"] = number
    text = environment.get_template(template).render(
        figures=figures,
        get=figures.get,
        tasks=comparison(figures, TASK_COLUMNS),
        steps=comparison(figures, STEP_COLUMNS),
        bursts=_bursts(figures),
        ahead=quicker_peers(figures),
        workers=_workers(figures),
        failover=_failover(figures),
        history=_history(figures),
        slowest_page=max(figures.get("console", f"{page}_ms") or 0 for page in PAGES),
        max=max,
    )
    return re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"


def comparison(figures, columns):
    columns = [column for column in columns if figures.by_subject(column.case, column.measure)]
    rows = {subject: [_cell(figures, column, subject) for column in columns] for subject in LABELS}
    return _labelled([column.head for column in columns], rows)


def quicker_peers(figures):
    """A table of each measure in which a peer is ahead of Tempus on PostgreSQL, and by how much."""
    rows = []
    for column in (*TASK_COLUMNS, *STEP_COLUMNS, BURST, START, SAVING):
        found = figures.by_subject(column.case, column.measure)
        leads = {
            subject: figure / found[OURS] if column.more_is_better else found[OURS] / figure
            for subject, figure in found.items()
            if OURS in found and _is_peer(subject) and not figures.faults(column.case, subject)
        }
        ahead = sorted(((lead, subject) for subject, lead in leads.items() if lead > 1), reverse=True)
        if ahead:
            rows.append([column.head, "; ".join(f"{LABELS[each]} ({number(lead)})" for lead, each in ahead)])
    return table(["in", "who is ahead, and by what factor"], rows) if rows else ""


def _is_peer(subject):
    return not subject.startswith("tempus") and subject != "floor"


def _labelled(head, rows):
    rows = [[_label(subject), *cells] for subject, cells in rows.items() if any(cells)]
    return table(["", *head], rows) if rows else ""


def _label(subject):
    return f"**{LABELS[subject]}**" if subject.startswith("tempus") else LABELS[subject]


def _cell(figures, column, subject):
    figure = figures.get(column.case, column.measure, subject)
    if figure is None:
        return ""
    faults = figures.faults(column.case, subject)
    return number(figure) + column.unit + (f" ({faults:,} missing or doubled)" if faults else "")


def _bursts(figures):
    def last(case, subject):
        if any(figures.samples(case, "missing", subject)):
            seconds, sent = figures.get(case, "last_s", subject, max), figures.get(case, "sent", subject, min)
            return f"over {seconds:.0f} s ({sent:,} sent)"
        return _cell(figures, Column(case, "last_s", "", " s"), subject)

    def delay(case, subject):
        seconds = figures.get(case, "frequent_late_s", subject, max)
        return "" if seconds is None else f"{number(seconds)} s"

    cases = [case for case in BURSTS if case in figures.cases]
    head = [f"{burst_size(figures, case):,} due: the last is sent after" for case in cases]
    rows = {
        subject: [*(last(case, subject) for case in cases), *(delay(case, subject) for case in cases[-1:])]
        for subject in LABELS
    }
    return _labelled([*head, "meanwhile, a job of every second is late by"], rows)


def burst_size(figures, case):
    return round(max(figures.by_subject(case, "count").values()))


def _workers(figures):
    heads = {1: "one worker", 2: "two", 4: "four"}
    columns = [Column("workers", f"tasks_per_s_{count}", head) for count, head in heads.items()]
    return comparison(figures, columns)


def _failover(figures):
    subjects = [*figures.by_subject("replicas", "lost_s")]
    rows = [
        [what, *(number(figures.get("replicas", measure, subject, max)) + unit for subject in subjects)]
        for what, measure, unit in FAILOVER
    ]
    return table(["at worst", *(LABELS[subject] for subject in subjects)], rows) if subjects else ""


def _history(figures):
    def get(measure, summary=median):
        return figures.get("history", measure, summary=summary)

    if not get("rows", len):
        return None
    tables, indexes = get("table_mb", growth), get("index_mb", growth)
    return {
        **{key: get(key) for key in ("runs_per_s", "database_cpu_ms", "log_bytes", "run_bytes", "keep_s")},
        "seconds": get("rows", len),
        "oldest_s": get("oldest_s", last_third_max),
        "table_growth": tables,
        "index_growth": indexes,
        "tolerance": (FLAT - 1) * 100,
        "is_flat": max(tables, indexes) <= FLAT,
    }
