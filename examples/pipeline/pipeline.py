"""A nightly pipeline: extract two regions, merge them, bill each customer, and publish a summary.

celery -A pipeline beat -S celery_tempus.Scheduler
celery -A pipeline worker
celery -A pipeline tempus jobs run nightly --wait
"""

import logging
import os
from collections import Counter

from celery import Celery, chain, chord, group

from celery_tempus import Retry, Tempus, current_run, scheduled

app = Celery("pipeline", broker=os.environ.get("BROKER_URL", "redis://localhost"))
app.conf.tempus_database_url = os.environ.get("DATABASE_URL", "sqlite:///pipeline.sqlite3")
tempus = Tempus(app)
logger = logging.getLogger(__name__)

ORDERS = {"eu": [("ana", 1200), ("ben", 800)], "us": [("ana", 500), ("cem", 4200)]}


@app.task
def extract(region):
    return ORDERS[region]


@app.task
def merge(regions):
    totals = Counter()
    for orders in regions:
        totals.update(dict(orders))
    return totals


@app.task(bind=True)
def bill_everyone(self, totals):
    """Only now is it known how many customers there are."""
    return self.replace(chord([bill.s(*each) for each in totals.items()], summarise.s()))


@app.task
def bill(customer, cents):
    return cents


@app.task
def summarise(amounts):
    return {"customers": len(amounts), "cents": sum(amounts)}


@app.task
def publish(summary):
    day = current_run().planned_at.date()  # in a backfill, the day that is backfilled
    return f"{day}: {summary['customers']} customers were billed {summary['cents'] / 100:.2f} EUR"


@app.task
def page(request, exc, traceback):
    logger.error("%s failed: %r", request.task, exc)


nightly = chain(
    group(extract.s("eu"), extract.s("us")),
    merge.s(),
    bill_everyone.s().on_error(page.s()),
    publish.s(),
)
scheduled("0 2 * * *", name="nightly", retry=Retry(attempts=3, delay="1m"), timeout="4h")(nightly)
