"""A small billing service: invoices every night, charges with retries, reminders, and a mail when one fails.

Start beat and a worker on this module, then run `walkthrough.py`. The shop's own tables share the database
with Tempus, so an order and its reminder are committed together.
"""

import os

import sqlalchemy as sa
from celery import Celery

from celery_tempus import (
    Link,
    NoRetry,
    Retry,
    SingletonTask,
    Tempus,
    TempusTask,
    current_run,
    scheduled,
    signals,
)

DATABASE_URL = os.environ.get("DATABASE_URL", "sqlite:///billing.sqlite3")

app = Celery("billing", broker=os.environ.get("BROKER_URL", "redis://localhost"))
app.conf.tempus_database_url = DATABASE_URL
tempus = Tempus(app)

engine = sa.create_engine(DATABASE_URL, poolclass=sa.NullPool)
metadata = sa.MetaData()
orders = sa.Table(
    "orders",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("cents", sa.Integer, nullable=False),
    sa.Column("is_paid", sa.Boolean, nullable=False, default=False),
)
outbox = sa.Table("mail", metadata, sa.Column("text", sa.Text, nullable=False))


def mail(text):
    with engine.begin() as connection:
        connection.execute(outbox.insert().values(text=text))


def place_order(cents):
    with engine.begin() as connection:
        (order,) = connection.execute(orders.insert().values(cents=cents)).inserted_primary_key
        tempus.submit(remind.s(order), after="7d", key=f"reminder:{order}", session=connection)
    return order


@app.task(base=TempusTask, retry_policy=Retry(attempts=4, delay=0.5, on=[ConnectionError]))
def charge(order, card):
    if current_run().attempt == 1:
        raise ConnectionError("the gateway is busy")  # this example's gateway always is, at first
    if card == "expired":
        raise NoRetry("the card has expired")
    with engine.begin() as connection:
        connection.execute(orders.update().where(orders.c.id == order).values(is_paid=True))
    return f"order {order} is paid"


@app.task
def remind(order):
    with engine.connect() as connection:
        is_paid = connection.scalar(sa.select(orders.c.is_paid).where(orders.c.id == order))
    if not is_paid:
        mail(f"Order {order} is still unpaid.")


@app.task(base=SingletonTask, lock_key="region")
def rebuild_price_list(region, asked_by):
    mail(f"The price list of {region} was rebuilt for {asked_by}.")


@scheduled(
    "0 2 * * *",
    name="close-day",
    timezone="Europe/Paris",
    catch_up="all",
    overlap="queue",
    timeout="10m",
    retry=Retry(attempts=3, delay="1m"),
    max_failures=3,
    then=[Link("send-statement", pass_result=True)],
)
@app.task
def close_day():
    with engine.connect() as connection:
        cents = connection.scalar(sa.select(sa.func.sum(orders.c.cents)).where(orders.c.is_paid))
    return {"day": current_run().planned_at.date(), "cents": int(cents or 0)}


@scheduled(name="send-statement")
@app.task
def send_statement(totals):
    mail(f"Statement of {totals['day']}: {totals['cents'] / 100:.2f} EUR.")


@signals.run_dead.connect
def tell_the_team(run, **_):
    mail(f"{run.task} gave up: {run.error}")
