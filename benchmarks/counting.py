"""From arrival times to figures."""

import math
from bisect import bisect_left
from itertools import pairwise

CLOCK_SLACK = 0.002


def tally(arrivals, names, instant, deadline):
    """Of jobs that should each be sent once at `instant`. With one missing, `last_s` is a lower bound."""
    seen = [arrivals.get(name, []) for name in names]
    firsts = [times[0] for times in seen if times and times[0] <= deadline]
    return {
        "last_s": (max(firsts) if len(firsts) == len(seen) else deadline) - instant,
        "sent": len(firsts),
        "missing": len(seen) - len(firsts),
        "doubled": sum(len(times) - 1 for times in seen if times),
    }


def lateness(times, first, every):
    """Of each message in turn, against the instants from `first` on."""
    return [time - (first + number * every) for number, time in enumerate(times)]


def waits(times, every, start, end):
    """From each multiple of `every` between `start` and `end` to the job's next message, or to `end`."""
    instants = (number * every for number in range(math.ceil(start / every), math.ceil(end / every)))
    times = [*(time for time in times if time < end), end]
    return [times[bisect_left(times, instant - CLOCK_SLACK)] - instant for instant in instants]


def longest_overrun(times, every, start, end):
    """For a scheduler that counts from the last run: by how much the longest silence exceeded `every`."""
    gaps = (min(b, end) - a for a, b in pairwise([*times, math.inf]) if b > start and a < end)
    return max(max(gaps, default=end - start) - every, 0)


def percentile(values, share):
    return sorted(values)[math.ceil(len(values) * share) - 1]


def spacing(stamps):
    """The mean seconds from one stamp to the next."""
    return (stamps[-1][0] - stamps[0][0]) / (len(stamps) - 1)


def faults(stamps, numbers):
    """Of tasks that should each stamp one of `numbers`, once."""
    seen = {number for _, number in stamps}
    return {"missing": len({*numbers} - seen), "doubled": len(stamps) - len(seen)}
