"""The demo's app. Its broker and its store are SQLite files in the working directory."""

import random
import time

from celery import Celery
from kombu.transport.sqlalchemy import Transport

from celery_tempus import Every, Tempus, current_run, scheduled

# This broker polls once a second, and refuses the interval as a transport option.
Transport.polling_interval = 0.1

app = Celery("shop", broker="sqla+sqlite:///broker.sqlite3")
app.conf.tempus_database_url = "sqlite:///store.sqlite3"
tempus = Tempus(app)


@scheduled(Every(seconds=2), name="count-orders")
@app.task
def count_orders():
    return f"{random.randint(1, 40)} new orders"


@scheduled("*/3 * * * * *", name="charge-cards")
@app.task
def charge_cards():
    if current_run().planned_at.second % 9 == 0:
        raise ConnectionError("the bank hung up")
    return f"{random.randint(20, 900)} EUR charged"


@scheduled("*/5 * * * * *", name="build-report")
@app.task
def build_report():
    time.sleep(3)
    return f"report-{current_run().planned_at:%H%M%S}.pdf"
