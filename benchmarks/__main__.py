"""Run benchmark cases, merge their figures into the results, and rewrite the report."""

import argparse
import pkgutil
import sys
import time
import traceback

from benchmarks import report
from benchmarks.bench import Bench
from benchmarks.results import OFFICIAL, SCRATCH, Results

CASES = {
    "burst-1k": "burst:thousand",
    "burst-10k": "burst:ten_thousand",
    "burst-100k": "burst:hundred_thousand",
    "single": "single:run",
    "full-store": "full_store:run",
    "plans": "plans:run",
    "console": "console:run",
    "declared": "declared:run",
    "periodic-tasks": "periodic_tasks:run",
    "save-many": "save_many:run",
    "overhead": "overhead:run",
    "limits": "limits:run",
    "workflows": "workflows:run",
    "replicas": "replicas:run",
    "soak": "soak:run",
}
GROUPS = {
    "burst": [name for name in CASES if name.startswith("burst")],
    "no-soak": [name for name in CASES if name != "soak"],
    "report": [],
}
SUBJECTS = [
    *("tempus-postgresql", "tempus-tracked", "tempus-sqlite", "tempus-mariadb"),
    *("floor", "redbeat", "stock", "django-celery-beat", "sqlalchemy-celery-beat"),
]


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"{', '.join([*CASES, *GROUPS])}; by default every case")
    parser.add_argument("--quick", action="store_true", help="a fifth of each size, once")
    parser.add_argument("--only", type=lambda text: text.split(","), default=[], help=",".join(SUBJECTS))
    parser.add_argument("--repeats", type=int, help="of each cell; by default two, and one for a slow peer")
    parser.add_argument("--scale", type=float, help="multiplies each size; like --quick, it spares the docs")
    options = parser.parse_args()
    for name in ({*options.cases} - {*CASES, *GROUPS}) | ({*options.only} - {*SUBJECTS}):
        parser.error(f"unknown name {name!r}")
    return options


def main():
    options = parse_options()
    scale = options.scale or (0.2 if options.quick else 1)
    place = SCRATCH if options.quick or scale != 1 else OFFICIAL
    results, failed = Results(place.results), []
    for case in [case for name in options.cases or CASES for case in GROUPS.get(name, [name])]:
        started = time.monotonic()
        with Bench(case, results, scale, options.quick, options.repeats, options.only) as bench:
            try:
                pkgutil.resolve_name(f"benchmarks.cases.{CASES[case]}")(bench)
            except Exception:  # The other cases are still worth their time.
                traceback.print_exc()
                failed.append(case)
        print(f"{case} took {time.monotonic() - started:.0f} s", flush=True)
    print(report.write(results.load(), place.page))
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
