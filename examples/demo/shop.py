"""The demo's app. Its broker and its store are SQLite files in the working directory."""

import logging
import random
import time

from celery import Celery, chain, group
from kombu.transport.sqlalchemy import Transport

from celery_tempus import Every, Link, Retry, Tempus, current_run, report_progress, scheduled

# This broker polls once a second, and refuses the interval as a transport option.
Transport.polling_interval = 0.1

app = Celery("shop", broker="sqla+sqlite:///broker.sqlite3")
app.conf.tempus_database_url = "sqlite:///store.sqlite3"
tempus = Tempus(app)
logger = logging.getLogger(__name__)
logger.setLevel(logging.INFO)


@scheduled(Every(seconds=2), name="count-orders")
@app.task
def count_orders():
    time.sleep(random.uniform(0.02, 0.2))
    return f"{random.randint(1, 40)} new orders"


@scheduled(
    "*/3 * * * * *",
    name="charge-cards",
    description="Fails now and then, so that there is something to replay.",
    kwargs={"currency": "EUR", "api_token": "only-a-demo"},
    retry=Retry(attempts=2, delay=0.3),
    then=[Link("send-receipts", pass_result=True), Link("tell-support", on="failure")],
)
@app.task
def charge_cards(currency, api_token):
    time.sleep(random.uniform(0.05, 0.3))
    run = current_run()
    if run.trigger == "schedule" and run.planned_at.second % 9 == 0:
        raise ConnectionError("the bank hung up")
    return f"{random.randint(20, 900)} {currency} charged"


@scheduled(name="send-receipts")
@app.task
def send_receipts(charged=None):
    return f"a receipt for {charged}"


@scheduled(name="tell-support")
@app.task
def tell_support():
    return "ticket opened"


@scheduled("*/5 * * * * *", name="build-report", description="Sometimes outlasts its interval.")
@app.task
def build_report():
    time.sleep(random.choice([1, 2, 3, 6]))
    return f"report-{current_run().planned_at:%H%M%S}.pdf"


@scheduled(
    Every(seconds=15), name="import-products", logs=True, description="Shows its progress and its log."
)
@app.task
def import_products():
    for page in range(1, 41):
        time.sleep(0.3)
        logger.info("Page %d had %d products", page, random.randint(80, 100))
        report_progress(page, 40, f"page {page}")
    return "40 pages imported"


@app.task
def read_sales(region):
    time.sleep(random.uniform(0.2, 0.8))
    return random.randint(7, 9)


@app.task(bind=True)
def pay_sellers(self, counts):
    return self.replace(group(pay_seller.s(number) for number in range(sum(counts))))


@app.task
def pay_seller(number):
    time.sleep(random.uniform(0.05, 0.2))
    run = current_run()
    is_resumed = tempus.runs.get(run.workflow_id).trigger == "replay"
    if number == 3 and run.planned_at.minute % 2 and not is_resumed:
        raise LookupError("seller 3 has no account")
    return random.randint(10, 90)


@app.task
def book_payouts(amounts):
    return f"{sum(amounts)} EUR paid to {len(amounts)} sellers"


scheduled(
    "*/15 * * * * *",
    name="settle-up",
    description="A workflow. When it fails, resume it from its run's page.",
)(chain(group(read_sales.s("eu"), read_sales.s("us")), pay_sellers.s(), book_payouts.s()))


@scheduled("0 * * * *", name="refresh-prices", args=["prices"])
@scheduled("0 */4 * * *", name="reindex-catalogue", args=["catalogue"])
@scheduled("0 0 * * *", name="close-the-day", args=["ledger"])
@scheduled("30 2 * * *", name="back-up", timezone="Europe/Paris", args=["backups"])
@scheduled("0 9 * * mon-fri", name="morning-digest", timezone="America/New_York", args=["digest"])
@app.task
def look_after(what):
    return f"{what}: done"
