"""Records the statements that the store runs, each with its time and what its plan does to a big table."""

import re
import time
from contextlib import closing, contextmanager
from typing import NamedTuple

from sqlalchemy import Engine, event

BIG_TABLE = re.compile(r"\b(tempus_jobs|tempus_runs|later)\b")
MANY_ROWS = 10_000
_MANY_SQLITE_STEPS = 30 * MANY_ROWS


class Statement(NamedTuple):
    text: str
    ms: float
    faults: set[str]  # "scans" and "sorts"
    plan: str


@contextmanager
def recording():
    statements, pending = [], {}

    def before(connection, cursor, text, parameters, context, many):
        if BIG_TABLE.search(text):
            driver = connection.connection.dbapi_connection
            explain = EXPLAINERS[connection.dialect.name]
            given = parameters[0] if many and isinstance(parameters, list) else parameters
            pending[cursor] = *explain(driver, text, given), time.perf_counter()

    def after(connection, cursor, text, parameters, context, many):
        if cursor in pending:
            faults, plan, started = pending.pop(cursor)
            if connection.dialect.name == "sqlite" and text.startswith("SELECT"):
                started = time.perf_counter()  # so far it has looked only for the first row
                _ask(connection.connection.dbapi_connection, text, parameters)
            statements.append(Statement(text, (time.perf_counter() - started) * 1000, faults, plan))

    hooks = {"before_cursor_execute": before, "after_cursor_execute": after}
    for name, hook in hooks.items():
        event.listen(Engine, name, hook)
    try:
        yield statements
    finally:
        for name, hook in hooks.items():
            event.remove(Engine, name, hook)


def _ask(driver, text, parameters):
    with closing(driver.cursor()) as cursor:
        cursor.execute(text, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def _nodes(node):
    yield node
    for child in node.get("Plans", ()):
        yield from _nodes(child)


def _postgresql(driver, text, parameters):
    """A plain query is run, so that an index which is walked and filtered counts as a scan too."""
    analyze = text.startswith("SELECT")
    [row] = _ask(driver, f"EXPLAIN (FORMAT JSON, ANALYZE {analyze}) {text}", parameters)
    faults, steps = set(), []
    for node in _nodes(row["QUERY PLAN"][0]["Plan"]):
        kind, rows = node["Node Type"], node.get("Actual Rows", node["Plan Rows"])
        is_big = BIG_TABLE.search(node.get("Relation Name", ""))
        if is_big and (kind == "Seq Scan" or rows + node.get("Rows Removed by Filter", 0) > MANY_ROWS):
            faults.add("scans")
        if "Sort" in kind and node["Plans"][0].get("Actual Rows", rows) > MANY_ROWS:
            faults.add("sorts")
        steps.append(f"{kind} {node.get('Index Name', '')} ({rows})")
    return faults, "; ".join(steps)


def _mariadb(driver, text, parameters):
    rows = _ask(driver, f"{'ANALYZE' if text.startswith('SELECT') else 'EXPLAIN'} {text}", parameters)
    faults, steps = set(), []
    for row in rows:
        is_sorted = "filesort" in (row["Extra"] or "")
        # It counts only the rows that leave a sort, so there its estimate has to do.
        read = float((row["rows"] if is_sorted else row.get("r_rows", row["rows"])) or 0)
        if BIG_TABLE.search(row["table"] or "") and read > MANY_ROWS:
            faults |= {"scans", "sorts"} if is_sorted else {"scans"}
        steps.append(f"{row['table']} {row['type']} {row['key']} ({read:.0f}) {row['Extra']}")
    return faults, "; ".join(steps)


def _sqlite(driver, text, parameters):
    """Its plans have no row counts, so a query is judged by the steps of its virtual machine."""
    plan = "; ".join(row["detail"] for row in _ask(driver, f"EXPLAIN QUERY PLAN {text}", parameters))
    if not text.startswith("SELECT"):
        return {"scans"} if re.search(f"SCAN {BIG_TABLE.pattern}", plan) else set(), plan
    faults = set()
    found = {"scans", "sorts"} if "TEMP B-TREE" in plan else {"scans"}
    steps = iter(range(_MANY_SQLITE_STEPS // 1000))
    driver.set_progress_handler(lambda: faults.update(found) if next(steps, None) is None else None, 1000)
    _ask(driver, text, parameters)
    driver.set_progress_handler(None, 0)
    return faults, plan


EXPLAINERS = {"postgresql": _postgresql, "mysql": _mariadb, "sqlite": _sqlite}
