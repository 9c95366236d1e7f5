import json

import sqlalchemy as sa
from sqlalchemy_celery_beat.models import IntervalSchedule, Period, PeriodicTask
from sqlalchemy_celery_beat.session import SessionManager

_sessions = SessionManager()


def configure(app, database_url):
    app.conf.beat_dburi = database_url


def prepare(app):
    _sessions.session_factory(app.conf.beat_dburi).close()


def store(app, jobs):
    with _sessions.session_factory(app.conf.beat_dburi) as session:
        interval = IntervalSchedule(every=jobs.every, period=Period.SECONDS)
        session.add(interval)
        session.flush()
        fields = {"task": "noop", "last_run_at": jobs.last_run_at}
        fields |= {"discriminator": "intervalschedule", "schedule_id": interval.id}
        rows = [{"name": name, "args": json.dumps([name]), **fields} for name in jobs.names]
        session.execute(sa.insert(PeriodicTask.__table__), rows)
        session.commit()
