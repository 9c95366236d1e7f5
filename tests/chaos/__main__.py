"""Run three beats and four workers under a seeded storm of faults, then check every instant and row."""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from random import Random

from tests.chaos import checker, faults, storm
from tests.chaos.records import grouped

MOST_SPELLED_OUT = 5


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--database", choices=storm.DATABASES, default="postgresql")
    parser.add_argument("--broker", choices=storm.BROKERS, default="redis")
    parser.add_argument(
        "--faults", type=int, default=50, help="how many; every kind comes before any repeats"
    )
    parser.add_argument(
        "--seed", type=int, default=1, help="decides the faults, their order and their length"
    )
    parser.add_argument("--pace", type=float, default=1.8, help="mean seconds from one fault to the next")
    parser.add_argument("--only", nargs="+", metavar="KIND", help="bring only these kinds of fault")
    parser.add_argument(
        "--without", choices=("claim", "unique-key", "sealing"), help="take it out; the storm must fail"
    )
    parser.add_argument(
        "--folder", type=Path, help="an empty folder for the logs, which are then always kept"
    )
    options = parser.parse_args(arguments)
    kinds = faults.kinds_for(options.database, options.broker)
    if unknown := set(options.only or ()) - set(kinds):
        parser.error(f"no fault is called {', '.join(sorted(unknown))}; choose from {', '.join(kinds)}")
    if options.faults < 0 or options.pace < 0:
        parser.error("--faults and --pace cannot be negative")
    if options.folder and options.folder.exists() and any(options.folder.iterdir()):
        parser.error(f"{options.folder} is not empty")
    return options, {name: kinds[name] for name in options.only or kinds}


def main(arguments=None):
    options, kinds = parse(arguments)
    folder = (options.folder or Path(tempfile.mkdtemp(prefix="tempus-chaos-"))).resolve()
    plan = faults.draw(kinds, options.faults, Random(options.seed))
    began = time.monotonic()

    def say(text):
        print(f"{time.monotonic() - began:6.1f} s  {text}", flush=True)

    def announce(number, fault, targets):
        say(f"{number}/{len(plan)} {fault.kind}: {', '.join(targets)}")

    say(f"{len(plan)} faults on {options.database} and {options.broker}, seed {options.seed}, in {folder}")
    with storm.prepared(folder, options.database, options.broker, options.without) as weather:
        weather.rage(kinds, plan, options.pace, announce)
        say("All is healed. Waiting for the runs to finish.")
        weather.calm_down()
        evidence = weather.evidence()
    violations = [*checker.check(evidence), *weather.fleet.violations]
    report(plan, evidence, violations)
    if violations or options.folder:
        (folder / "evidence.json").write_text(json.dumps(asdict(evidence), indent=1))
        print(f"The logs, the ledger and the rows are kept in {folder}")
    else:
        shutil.rmtree(folder)
    return 1 if violations else 0


def report(plan, evidence, violations):
    by_kind = grouped(violations, lambda violation: violation.kind)
    counts = {
        "faults": _tally(fault.kind for fault in plan),
        "instants expected": len(checker.expected_instants(evidence)),
        "rows": _tally(row.state for row in evidence.rows),
        "workflows": _tally(workflow.state for workflow in evidence.workflows),
        "messages": _tally("sealed" if message.is_sealed else "plain" for message in evidence.messages),
        "bodies started": _tally("claimed" if body.is_claimed else "unclaimed" for body in evidence.bodies),
        "repeated starts": len(evidence.bodies) - len({(body.run, body.attempt) for body in evidence.bodies}),
        **{kind: len(by_kind[kind]) for kind in (*checker.KINDS, "crashes")},
    }
    for name, count in counts.items():
        print(f"{name + ':':<19}{count}")
    for kind, found in by_kind.items():
        for violation in found[:MOST_SPELLED_OUT]:
            print(f"{kind.upper()} {violation.text}")
    print("FAILED" if violations else "PASSED")


def _tally(names):
    counts = Counter(names)
    return f"{counts.total()} ({', '.join(f'{name} {count}' for name, count in sorted(counts.items()))})"


if __name__ == "__main__":
    sys.exit(main())
