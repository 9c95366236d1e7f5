"""Fills a Redis through RedBeat, and prints when its own schedules say that entries are due."""

import json
import sys
from datetime import datetime, timedelta, timezone

from celery import Celery
from celery.schedules import crontab, schedule
from dateutil.rrule import MO, SU
from redbeat import RedBeatScheduler, RedBeatSchedulerEntry
from redbeat.schedules import rrule

START = datetime.fromisoformat(sys.argv[2])
MINUTE = timedelta(minutes=1)
EVENING = (START + MINUTE).astimezone(timezone(timedelta(hours=-3, minutes=-30)))
app = Celery(broker="memory://")
app.conf.update(redbeat_redis_url=sys.argv[1], redbeat_key_prefix="shop:", timezone="Asia/Kolkata")
app.conf.beat_schedule = {
    "static": {"task": "work", "schedule": 600},
    "static-relative": {"task": "work", "schedule": 3600, "relative": True},
}
RedBeatScheduler(app)
RedBeatSchedulerEntry.from_key("shop:static", app=app).reschedule(START - MINUTE)


def save(name, when, last=START - 20 * MINUTE, **fields):
    last = last.astimezone(app.timezone)
    RedBeatSchedulerEntry(name, "work", when, app=app, last_run_at=last, **fields).save()
    return RedBeatSchedulerEntry.from_key(f"shop:{name}", app=app)


def due_times(entry):
    last = entry.last_run_at
    for _ in range(5):
        entry.schedule.nowfun = lambda last=last: last
        if (wait := entry.schedule.remaining_estimate(last)) is None:
            return
        last += wait
        yield last.isoformat()


compared = [
    save("friday-13", crontab(minute=[0, 30], hour=9, day_of_month=13, day_of_week="fri")),
    save("full", schedule(3600), args=[1, START], kwargs={"a": None}, options={"queue": "q", "expires": 90}),
    save("rule", rrule("DAILY", dtstart=START + MINUTE, interval=2, count=3)),
    save("once", rrule("MONTHLY", dtstart=START + MINUTE, count=1)),
    save("last-weekday", rrule("MONTHLY", dtstart=START, byweekday=[0, 1, 2, 3, 4], bysetpos=-1)),
    save("yearly", rrule("YEARLY", dtstart=EVENING, until=START + timedelta(days=800))),
    save("fortnight", rrule("WEEKLY", dtstart=EVENING, interval=2, byweekday=[MO, SU], wkst=6, byhour=22)),
]
save("once-done", rrule("DAILY", dtstart=START - 30 * MINUTE, count=1))
save("disabled", schedule(60), enabled=False)
save("relative", schedule(3600, relative=True))
print(json.dumps({entry.name: [*due_times(entry)] for entry in compared}))
