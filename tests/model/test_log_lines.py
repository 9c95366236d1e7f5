"""What is kept of a log, whatever was written and however it arrives."""

import random

from celery_tempus.model.log_lines import LONGEST_READ, MAX_LINE, LogTail, last_that_fit, shown


def test_tails_that_overlap_repeat_or_leave_gaps_join_into_the_end_of_the_log():
    chance = random.Random(1)
    log = [f"{number} " + "é" * chance.choice([0, 5, 900]) for number in range(3000)]
    tail, end = LogTail(), 0
    while end < len(log):
        end = min(end + chance.choice([0, 1, 5, 300]), len(log))
        start = max(end - chance.choice([1, 5, 10, 200]), 0)
        before, tail = tail, tail.joined(LogTail(tuple(log[start:end]), end)).joined(tail)
        known = log[before.total - len(before.lines) if start <= before.total else start : end]
        assert tail == (last_that_fit(reversed(known)), end)
        assert len(tail.lines) <= 200
        assert len("\n".join(tail.lines).encode()) <= 64 * 1024


def test_no_cut_leaves_half_of_a_password():
    for shrinking in ("", f"token={'x' * 1500} "):
        for at in [*range(MAX_LINE - 50, MAX_LINE + 5), *range(LONGEST_READ - 50, LONGEST_READ + 5)]:
            line = shown(shrinking.ljust(at, ".") + " amqp://ana:ZZZZZZZZZZZZ@host " + "." * 50)
            assert "Z" not in line
            assert len(line) <= MAX_LINE
            assert line.endswith(" [cut]") or shrinking


def test_colours_go_and_hide_no_password():
    assert shown("\x1b[36mpassword\x1b[0m=\x1b[35mhunter2\x1b[0m \x1b]0;\x07\r") == "password=*** �]0;�"
