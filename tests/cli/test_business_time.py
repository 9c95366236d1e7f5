"""Calendars, rules and timed pauses, as people write and read them."""

# ruff: noqa: RUF001

import json

import pytest

from celery_tempus import Calendar, RRule
from celery_tempus.admin import preview
from celery_tempus.flower.languages import languages
from tests.schedules.helpers import NY, utc

NEW_YEAR = utc("2026-12-20T00:00")
TURKISH = languages()["tr"].wording


def test_the_preview_says_why_an_instant_moved(cli):
    options = "--calendar '{country: US, roll: next}' --after 2026-12-20 --timezone UTC"
    shown = " ".join(cli(f"preview '0 9 1 * *' {options}").stdout.split())
    assert "Mon 2027-01-04 09:00" in shown
    assert "1 January is New Year's Day, so its run moves to this day." in shown
    assert "1 May is a Saturday" in shown
    assert "did you mean 'NO'" in cli("preview @daily --calendar '{country: Norwey}'", 1).stderr


def test_a_job_keeps_its_calendar_through_an_edit_and_a_file(cli, driver, tmp_path):
    rule = "'DTSTART:20270104T090000 RRULE:FREQ=WEEKLY;INTERVAL=2'"
    cli(f"jobs add pay --task work --schedule {rule} --calendar '{{country: NO, closed: [2030-01-07]}}'")
    cli("jobs edit pay --deadline 4h --set alert_after_failures=2")
    cli("jobs pause pay --until 2h")
    before = driver.jobs.get("pay")
    assert before.calendar == Calendar(country="NO", closed=["2030-01-07"])
    assert "It is paused until" in " ".join(json.loads(cli("jobs show pay --json").stdout)["why"])

    path = tmp_path / "jobs.yaml"
    path.write_text(cli("export").stdout)
    driver.jobs.delete("pay")
    cli(f"sync {path}")
    assert {**driver.jobs.get("pay").to_data(), "paused": True} == before.to_data()
    assert not driver.jobs.get("pay").paused


@pytest.mark.parametrize(
    ("rule", "calendar", "english", "turkish"),
    [
        (
            RRule("FREQ=WEEKLY;INTERVAL=2", "2027-01-04T09:00"),
            Calendar(country="TR"),
            "Every 2 weeks, on Monday, at 09:00, from 2027-01-04, only on business days (TR)",
            "2 haftada bir, Pazartesi günü, saat 09:00, 2027-01-04 tarihinden itibaren, "
            "yalnızca iş günlerinde (TR)",
        ),
        (
            RRule("FREQ=MONTHLY;BYDAY=2TU,-1FR;BYHOUR=8;COUNT=6"),
            Calendar(roll="next", offset=-2),
            "Every month, on the 2nd Tuesday, the last Friday, at 08:00, 6 times, "
            "or the next business day if that day is closed, then 2 business days earlier",
            "Her ay, 2. Salı, son Cuma günü, saat 08:00, 6 kez, "
            "o gün tatilse sonraki iş günü, bundan 2 iş günü önce",
        ),
    ],
)
def test_words(rule, calendar, english, turkish):
    assert preview.of(rule, "UTC", 1, NEW_YEAR, calendar=calendar).words == english
    assert preview.of(rule, "UTC", 1, NEW_YEAR, TURKISH, calendar).words == turkish


def test_notes_on_a_dropped_holiday_and_on_a_rule_in_the_gap():
    found = preview.of("0 9 * * fri", "UTC", 2, NEW_YEAR, TURKISH, {"country": "TR"})
    assert [each.note for each in found.instants] == [
        None,
        "1 Ocak tatil (Yılbaşı); bu yüzden çalışması atlanır.",
    ]
    (surprise,) = preview.of(RRule("FREQ=DAILY", "2027-01-01T02:30"), NY, 1, NEW_YEAR).surprises
    assert (surprise.at, "end of the gap" in surprise.note) == (utc("2027-03-14T07:00"), True)
