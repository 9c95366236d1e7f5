"""Rewrites what stands between `<!-- bench:NAME -->` and `<!-- /bench:NAME -->` in the page."""

import re
from statistics import median

from benchmarks import chart
from benchmarks.results import OFFICIAL
from benchmarks.targets import AT_FULL_SIZE, REPLICAS, SPEED

BURSTS = {"burst-1k": 1_000, "burst-10k": 10_000}
CHART = "img/burst.svg"
UNTARGETED = {
    "kill_takeover_s": "a new leader after `kill -9`, s",
    "polling_save_ms": "a due job, from `save` to the broker, polling, ms",
    "polling_run_ms": "from `jobs.run` to the broker, polling, ms",
}


def write(cases, page):
    """Returns the tables, for the terminal. A block whose markers the page lacks is left out."""
    bursts = {
        f"{round(size * cases[case]['scale']):,}": cases[case]["subjects"]
        for case, size in BURSTS.items()
        if case in cases
    }
    blocks = {
        "machine": _machine(cases),
        "burst": _burst(bursts),
        "targets": _targets(cases, [*SPEED, *AT_FULL_SIZE]),
        "replicas": f"{_targets(cases, REPLICAS)}\n\n{_untargeted(cases)}",
        "figures": _figures(cases),
    }
    shown = "\n\n".join(blocks[name] for name in ("burst", "targets", "replicas"))
    (page.parent / CHART).parent.mkdir(parents=True, exist_ok=True)
    if bursts:
        chart.draw(bursts, page.parent / CHART)
        blocks["burst"] += f"\n\n![Seconds until the last message of a burst is sent]({CHART})"
    page.write_text(fill(OFFICIAL.page.read_text(encoding="utf-8"), blocks), encoding="utf-8")
    return f"\n{shown}\n\nWritten to {page}"


def fill(text, blocks):
    def replace(found):
        return f"<!-- bench:{found[1]} -->\n\n{blocks[found[1]]}\n\n<!-- /bench:{found[1]} -->"

    return re.sub(r"<!-- bench:(\w+) -->.*?<!-- /bench:\1 -->", replace, text, flags=re.DOTALL)


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def _machine(cases):
    machines = sorted({case["machine"] for case in cases.values()})
    versions = sorted({f"{name} {v}" for case in cases.values() for name, v in case["versions"].items()})
    return f"Measured on {'; '.join(machines)}, with {', '.join(versions)}." if cases else "Not measured."


def _targets(cases, targets):
    rows = []
    for target in targets:
        figure, verdict = target.judge(cases)
        limit = f"{target.relation} {_number(target.limit)}{target.unit}"
        measured = "" if figure is None else _number(figure) + target.unit
        rows.append([target.what, limit, measured, "**missed**" if verdict == "missed" else verdict])
    return _table(["case", "target", "measured", "verdict"], rows)


def _burst(bursts):
    def cells(figures):
        if not figures:
            return [""] * 3
        last, late = f"{_number(median(figures['last_s']))} s", figures.get("frequent_late_s")
        missing, doubled = sum(figures["missing"]), sum(figures["doubled"])
        if missing:
            last = f"over {max(figures['last_s']):.0f} s ({min(figures['sent']):,} sent)"
        return [last, f"{_number(max(late))} s" if late else "", f"{missing:,} / {doubled:,}"]

    head = ["scheduler"]
    for size in bursts:
        head += [
            f"{size} due: the last is sent after",
            "worst delay of a job of every second",
            "unsent / doubled",
        ]
    names = dict.fromkeys(name for subjects in bursts.values() for name in subjects)
    rows = [[name, *(cell for each in bursts.values() for cell in cells(each.get(name)))] for name in names]
    return _table(head, rows)


def _untargeted(cases):
    subjects = cases.get("replicas", {}).get("subjects", {})
    rows = [
        [what, *(f"{_number(median(each[key]))}, {_number(max(each[key]))}" for each in subjects.values())]
        for key, what in UNTARGETED.items()
    ]
    return _table(["with no target: median, worst", *subjects], rows)


def _figures(cases):
    rows = [
        [case, subject, ", ".join(f"`{key}` {_number(median(values))}" for key, values in figures.items())]
        for case in cases
        if case not in BURSTS
        for subject, figures in cases[case]["subjects"].items()
    ]
    return _table(["case", "scheduler", "medians"], rows)
