"""The benchmarks' counting and verdicts, on made-up figures."""

import pytest

from benchmarks import report
from benchmarks.counting import lateness, longest_overrun, percentile, tally, waits
from benchmarks.results import Results
from benchmarks.targets import SPEED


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


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        ({"last_s": [1, 1.5, 9]}, (0.25, "met")),
        ({"last_s": [3]}, (0.5, "missed")),
        ({"last_s": [1.5], "doubled": [1]}, (0.25, "missed")),
        ({"last_s": [1.5], "missing": [1]}, (0.25, "missed")),
        ({}, (None, "not measured")),
    ],
)
def test_a_verdict_follows_the_merged_figures(tmp_path, ours, expected):
    results = Results(tmp_path / "results.json")
    results.save("burst-10k", "tempus-postgresql", {"last_s": [60]}, 1, {})
    results.save("burst-10k", "redbeat", {"last_s": [6]}, 1, {})
    results.save("burst-10k", "tempus-postgresql", ours, 1, {})
    (target,) = (each for each in SPEED if each.what == "10,000 due at once: the last, against RedBeat")
    assert target.judge(results.load()) == expected


def test_only_the_text_between_markers_is_rewritten():
    page = "before\n<!-- bench:burst -->\n\n{}\n\n<!-- /bench:burst -->\nafter"
    assert report.fill(page.format("old"), {"burst": "new"}) == page.format("new")
