"""The benchmarks' counting, verdicts and reports, on made-up figures."""

import time

import pytest

from benchmarks import page, report
from benchmarks.bench import Bench
from benchmarks.counting import faults, lateness, longest_overrun, percentile, spacing, tally, waits
from benchmarks.results import OFFICIAL, Results
from benchmarks.targets import TARGETS

OURS = "tempus-postgresql"


@pytest.fixture
def results(tmp_path):
    return Results(tmp_path / "results.json", "abc1234")


def save(results, case, subject, **figures):
    results.save(case, subject, figures, 1, {})


def judge(results, what):
    (target,) = (each for targets in TARGETS.values() for each in targets if each.what == what)
    return target.judge(results.load())


def test_missing_and_doubled_messages_are_counted():
    arrivals = {"a": [101], "b": [102, 103, 104], "late": [125]}
    assert tally(arrivals, ["a", "b"], 100, 120) == {"last_s": 2, "sent": 2, "missing": 0, "doubled": 2}
    cut_off = tally(arrivals, ["a", "late", "never"], 100, 120)
    assert cut_off == {"last_s": 20, "sent": 1, "missing": 2, "doubled": 0}


def test_a_stall_shows_as_delay_even_if_it_never_ends():
    times = [10.25, 12.5, 12.75]
    assert lateness(times, 10, 1) == [0.25, 1.5, 0.75]
    assert waits(times, 1, 10, 15) == [0.25, 1.5, 0.5, 2, 1]
    assert longest_overrun(times, 1, 10, 13) == 1.25
    assert longest_overrun(times, 1, 10, 20) == 6.25
    assert percentile(range(1, 101), 0.99) == 99


def test_stamps_give_a_pace_and_show_faults():
    stamps = [(10, 0), (10.5, 2), (11, 2)]
    assert spacing(stamps) == 0.5
    assert faults(stamps, range(4)) == {"missing": 2, "doubled": 1}


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        ({"last_s": [1, 1.5, 9]}, (0.15, "met")),
        ({"last_s": [5]}, (0.5, "missed")),
        ({"last_s": [1.5], "doubled": [1]}, (0.15, "missed")),
        ({"last_s": [1.5], "missing": [1]}, (0.15, "missed")),
        ({}, (None, "not measured")),
    ],
)
def test_a_verdict_follows_the_merged_figures(results, ours, expected):
    save(results, "burst-10k", OURS, last_s=[60])
    save(results, "burst-10k", "redbeat", last_s=[10])
    save(results, "burst-10k", OURS, **ours)
    assert judge(results, "10,000 due at once: the last, against RedBeat")[:2] == expected


def test_a_ratio_to_nothing_has_no_verdict(results):
    save(results, "soak", OURS, early_rows=[0], end_rows=[120])
    assert judge(results, "500 runs a second: rows, end against start")[1] == "not measured"


def test_a_ratio_names_the_commit_of_each_side(results, tmp_path):
    save(results, "tasks", "celery", calls_per_s=[1000])
    save(Results(tmp_path / "results.json", "def5678"), "bulk", OURS, calls_per_s=[5000])
    what = "`submit_many` of 100,000, against Celery one by one"
    assert judge(results, what) == (5, "met", ["abc1234", "def5678"])


@pytest.mark.parametrize("trouble", [lambda: 1 / 0, lambda: time.sleep(30)], ids=["error", "timeout"])
def test_a_cell_that_fails_loses_its_old_figures_and_stops_no_other(results, trouble):
    save(results, "tasks", "dbos", calls_per_s=[1])
    with Bench(results, timeout=0.05) as bench:
        bench.case = "tasks"
        with bench.cell("dbos") as record:
            record(calls_per_s=2)
            trouble()
    assert (bench.failed, results.load()) == (["tasks: dbos"], {})


def test_the_page_shows_only_what_was_measured(results):
    assert "## Durable tasks" not in page.render(results.load())
    save(results, "connections", "pgqueuer", connections=[4])
    text = page.render(results.load())
    assert "| PgQueuer | 4 |" in text
    assert "`abc1234`" in text
    assert [each for each in ("calls a second", "## Scheduled jobs", "img/") if each in text] == []


def test_the_page_says_where_peers_are_ahead(results):
    for subject, rate, hop in (
        (OURS, 500, 6),
        ("celery", 1000, 8),
        ("dbos", 400, 2),
        ("tempus-sqlite", 900, 1),
    ):
        save(results, "tasks", subject, tasks_per_s=[rate])
        save(results, "steps", subject, chain_ms=[hop])
    save(results, "tasks", "pgqueuer", tasks_per_s=[9000], missing=[3])
    text = page.render(results.load())
    assert "| empty tasks a second | Celery on Redis alone (2) |\n| a hop in a chain | DBOS (3) |\n\n" in text
    assert "| PgQueuer | 9,000 (3 missing or doubled) |" in text


@pytest.mark.parametrize(
    ("sizes", "sentence", "verdict"),
    [
        ([1, 8, 9, 10, 10, 9], "levelled off, to within 10 %", "met"),
        ([1, 2, 3, 4, 5, 6], "had not levelled", "missed"),
    ],
)
def test_the_prose_follows_the_figures(results, sizes, sentence, verdict):
    costs = {key: [2] for key in ("runs_per_s", "database_cpu_ms", "log_bytes", "run_bytes", "keep_s")}
    save(results, "history", OURS, rows=sizes, oldest_s=sizes, table_mb=[5] * 6, index_mb=sizes, **costs)
    text = page.render(results.load())
    assert sentence in text
    assert "Each core carries about 500 runs a second" in text
    assert judge(results, "history at full rate: indexes, last third against middle")[1] == verdict


def test_what_is_published_follows_from_the_stored_figures():
    """`make bench ARGS=report` writes these again. The page's text is in benchmarks/performance.md.j2."""
    cases, readme = Results(OFFICIAL.results, None).load(), report.README.read_text(encoding="utf-8")
    assert OFFICIAL.page.read_text(encoding="utf-8") == page.render(cases)
    assert OFFICIAL.scorecard.read_text(encoding="utf-8") == report.scorecard(cases)
    assert readme == report.with_headline(readme, cases)
