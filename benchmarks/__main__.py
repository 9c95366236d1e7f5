"""Run benchmark cases, merge their figures into the results, and rewrite the report."""

import argparse
import pkgutil
import sys
import time

from benchmarks import report
from benchmarks.bench import Bench
from benchmarks.fleet import QUEUES
from benchmarks.results import OFFICIAL, SCRATCH, Results, describe_commit
from benchmarks.subjects import SUBJECTS

CASES = {
    "tasks": "tasks:one_worker",
    "steps": "steps:run",
    "bulk": "tasks:bulk",
    "connections": "tasks:connections",
    "workers": "tasks:several_workers",
    "history": "history:run",
    "pruning": "pruning:run",
    "burst-1k": "burst:thousand",
    "burst-10k": "burst:ten_thousand",
    "burst-100k": "burst:hundred_thousand",
    "single": "single:run",
    "full-store": "full_store:run",
    "console": "console:run",
    "declared": "declared:run",
    "periodic-tasks": "periodic_tasks:run",
    "save-many": "save_many:run",
    "overhead": "overhead:run",
    "limits": "limits:run",
    "workflows": "workflows:run",
    "replicas": "replicas:run",
    "soak": "soak:run",
    "plans": "plans:run",  # last, since it enlarges MariaDB's cache
}
GROUPS = {
    "queues": ["tasks", "steps", "bulk", "connections"],
    "burst": [name for name in CASES if name.startswith("burst")],
    "no-soak": [name for name in CASES if name != "soak"],
    "report": [],
}
NAMES = [*{**QUEUES, **SUBJECTS}, "floor"]


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"{', '.join([*CASES, *GROUPS])}; by default every case")
    parser.add_argument("--quick", action="store_true", help="a fifth of each size, once")
    parser.add_argument("--only", type=lambda text: text.split(","), default=[], help=", ".join(NAMES))
    parser.add_argument("--repeats", type=int, help="of each cell; by default two, and one for a slow peer")
    parser.add_argument("--scale", type=float, help="multiplies each size; like --quick, it spares the docs")
    parser.add_argument("--timeout", type=float, help="seconds for each cell, in place of its case's own")
    options = parser.parse_args()
    for name in ({*options.cases} - {*CASES, *GROUPS}) | ({*options.only} - {*NAMES}):
        parser.error(f"unknown name {name!r}")
    return options


def main():
    options = parse_options()
    scale = options.scale or (0.2 if options.quick else 1)
    place = SCRATCH if options.quick or options.scale else OFFICIAL
    results = Results(place.results, describe_commit())
    with Bench(results, scale, options.quick, options.repeats, options.only, options.timeout) as bench:
        for case in [case for name in options.cases or CASES for case in GROUPS.get(name, [name])]:
            started, bench.case = time.monotonic(), case
            pkgutil.resolve_name(f"benchmarks.cases.{CASES[case]}")(bench)
            print(f"{case} took {time.monotonic() - started:.0f} s", flush=True)
    print(report.write(results.load(), place))
    if bench.failed:
        sys.exit(f"Failed: {'; '.join(bench.failed)}")


if __name__ == "__main__":
    main()
