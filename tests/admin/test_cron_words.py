"""The words for a cron expression are read back as a person would, and compared with its instants."""

import calendar
import random
import re
from datetime import date, datetime, timedelta, timezone
from itertools import product

import pytest

from celery_tempus.admin.wording import ENGLISH
from celery_tempus.schedules import Cron, Timetable

DAY = 86_400
WEEKDAYS, MONTHS = [*calendar.day_name], [*calendar.month_name]
NTH = ["1st", "2nd", "3rd", "4th", "5th"]
RANGES = [(0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (0, 7)]


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("*/90 * * * *", "Every hour"),
        ("*/45 * * * *", "At minute 0 and 45 of the hour"),
        ("*/15 * * * *", "Every 15 minutes"),
        ("0 */5 * * *", "At 00:00, 05:00, 10:00, 15:00 and 20:00, every day"),
        ("0 */6 * * *", "Every 6 hours"),
        ("0,30 9 * * *", "At 09:00 and 09:30, every day"),
        ("*/5 9-17 * * mon-fri", "Every 5 minutes, between 09:00 and 17:59, Monday through Friday"),
        ("*/5 9,11 * * *", "Every 5 minutes, in hour 9 and 11"),
        ("0 0 */20 * *", "At 00:00, on day 1 and 21 of the month"),
        ("0 0 1 */7 *", "At 00:00, on day 1 of the month, only in January and August"),
    ],
)
def test_a_step_is_worded_by_what_it_matches(expression, words):
    assert ENGLISH.schedules([Cron(expression)]) == words


def numbers(text):
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return {number for first, last in spans for number in range(int(first), int(last or first) + 1)}


def take(pattern, text):
    """The pattern's groups at the start of the text, or None, and the rest of the text."""
    found = re.match(rf"(?:, |,? and )?(?:{pattern})", text)
    return (found.groups(), text[found.end() :]) if found else (None, text)


def read_clock(text):
    """The seconds of the day that the words promise, and the words that are left."""
    listed = r"([\d-]+(?:(?:, | and )[\d-]+)*)"
    times, text = take(r"At (\d\d:[\d:]+(?:(?:, | and )\d\d:[\d:]+)*)", text)
    if times:
        found = re.findall(r"(\d\d):(\d\d):?(\d*)", times[0])
        return {int(h) * 3600 + int(m) * 60 + int(s or 0) for h, m, s in found}, text
    every, text = take(r"Every (\d* ?)(second|minute|hour)s?", text)
    if every:
        step = int(every[0] or 1) * {"second": 1, "minute": 60, "hour": 3600}[every[1]]
        promised = {*range(0, DAY, step)}
        assert DAY % step == 0, "the gap over midnight would be another"
    else:
        (unit, values), text = take(rf"At (second|minute) {listed} of the \w+", text)
        size = 1 if unit == "second" else 60
        promised = {start + n * size for start, n in product(range(0, DAY, 60 * size), numbers(values))}
    for pattern, size in [
        (rf"in minute {listed} of the hour", 60),
        (rf"in hour {listed}", 3600),
        (r"between (\d\d):00 and (\d\d):59", 3600),
    ]:
        within, text = take(pattern, text)
        if within:
            allowed = numbers("-".join(within))
            promised = {second for second in promised if second // size % 60 in allowed}
    return promised, text


def named(text, names):
    found = [names.index(word) for word in re.findall(r"[A-Z]\w+", text)]
    length = (found[-1] - found[0]) % len(names) + 1
    return {(found[0] + n) % len(names) for n in range(length)} if "through" in text else {*found}


def read_date(text, day):
    """Whether the words promise this day. Those about one field are alternatives."""
    left = calendar.monthrange(day.year, day.month)[1] - day.day
    weekday, month = (rf"(?:{'|'.join(filter(None, names))})" for names in (WEEKDAYS, MONTHS))
    weekdays, months = (rf"({name}(?:(?:,? and |, | through ){name})*)" for name in (weekday, month))
    phrases = [
        ("", "every day", lambda: True),
        ("day", r"on day ([\d, and]+) of the month", lambda text: day.day in numbers(text)),
        ("day", r"between day (\d+) and (\d+) of the month", lambda a, b: int(a) <= day.day <= int(b)),
        ("day", "on the last day of the month", lambda: left == 0),
        (
            "weekday",
            rf"on the (\w+) ({weekday}) of the month",
            lambda nth, name: (
                name == WEEKDAYS[day.weekday()]
                and (left < 7 if nth == "last" else nth == NTH[(day.day - 1) // 7])
            ),
        ),
        ("weekday", rf"(?:only on )?{weekdays}", lambda text: day.weekday() in named(text, WEEKDAYS)),
        ("month", rf"(?:only in )?{months}", lambda text: day.month in named(text, MONTHS)),
    ]
    holds = {}
    while text:
        before = text
        for field, pattern, test in phrases:
            groups, text = take(pattern, text)
            if groups is not None:
                holds[field] = holds.get(field) or test(*groups)
        assert text != before, f"cannot read {text!r}"
    return all(holds.values())


def random_field(rng, low, high):
    def item():
        first, last = sorted(rng.choices(range(low, high + 1), k=2))
        step = rng.choice([1, 2, 3, 5, 15, rng.randint(1, 2 * high)])
        return rng.choice(
            [f"*/{step}", f"{first}/{step}", f"{first}-{last}/{step}", f"{first}-{last}", f"{first}"]
        )

    special = {31: ["L"], 7: [f"{rng.randint(0, 7)}#{rng.randint(1, 5)}", f"{rng.randint(0, 7)}L"]}.get(
        high, []
    )
    return rng.choice(
        ["*", "*", str(low), item(), item(), ",".join(rng.sample([item(), item(), *special], 2))]
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_words_never_contradict_the_instants(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(100):
        fields = [random_field(rng, *bounds) for bounds in RANGES][rng.choice([0, 1, 1]) :]
        try:
            cron = Cron(" ".join(fields), days=rng.choice(["or", "and"]))
        except ValueError:  # such as 31 February
            continue
        words = ENGLISH.schedules([cron])
        clauses = [read_clock(clause) for clause in words.split("; ")]
        seconds = sorted(clauses[0][0])
        assert all(clause[0] == clauses[0][0] for clause in clauses)
        for _ in range(8):
            day = date(2030, 1, 1) + timedelta(days=rng.randrange(365))
            midnight = datetime(day.year, day.month, day.day, tzinfo=timezone.utc)
            second = rng.choice([-1, rng.choice(seconds), rng.randrange(DAY)])
            found = Timetable([cron], "UTC", midnight).next_after(midnight + timedelta(seconds=second))
            is_promised = any(read_date(dates, day) for _, dates in clauses)
            later = [each for each in seconds if each > second and is_promised]
            if later:
                assert found == midnight + timedelta(seconds=later[0]), (cron, words)
            else:
                assert found.date() > day, (cron, words)
                assert any(read_date(dates, found.date()) for _, dates in clauses), (cron, words)
                assert found.hour * 3600 + found.minute * 60 + found.second == seconds[0], (cron, words)
            compared += 1
    assert compared > 700
