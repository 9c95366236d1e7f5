"""Tasks that wait for others, on every queue, with one idle worker.

In a relay each task sets off the next: by a link in Tempus, and elsewhere by a call in its body. A chain is
declared as a whole. A hop is the mean time from one body to the next. A fan-out is timed from the start of
the call to the body of its join.
"""

from benchmarks.fleet import QUEUES, fleet_of, repeats


def run(bench):
    hops, width = bench.size(100, least=10), bench.size(1_000, least=10)
    for name in bench.subjects(*QUEUES):
        with bench.cell(name) as record, fleet_of(bench, name) as fleet:
            fleet.get_ready()
            fleet.go()
            figures = fleet.run("steps", hops, width, repeats(bench, name))
            fleet.wait_for_outcomes()
            record(**figures, hops=hops, width=width)
