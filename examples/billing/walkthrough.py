"""A day in the billing service. Needs its beat and a worker:

celery -A billing beat -S celery_tempus.Scheduler
celery -A billing worker
python walkthrough.py
"""

import time

from billing import charge, engine, metadata, outbox, place_order, rebuild_price_list, remind, tempus

from celery_tempus import RunFailed

metadata.create_all(engine)
order = place_order(cents=4200)

print("An expired card is retried while the gateway is busy, then given up:")
try:
    tempus.submit(charge.s(order, "expired")).wait(timeout=60)
except RunFailed as failure:
    print(" ", [attempt.error for attempt in failure.run.attempts])

print("The reminder is brought forward, which replaces the one for next week:")
tempus.submit(remind.s(order), key=f"reminder:{order}").wait(timeout=60)
print(" ", tempus.runs.list(state="cancelled")[0].reason)

print("The dead letter is replayed with another card:")
(replay,) = tempus.dlq.replay(ids=[tempus.dlq.list()[0].id], args=[order, "visa"])
print(" ", replay.wait(timeout=60))

print("Two people ask for the same price list, and it is built once:")
first = rebuild_price_list.apply_async(["north", "sales"], countdown=2)
print(" ", rebuild_price_list.delay("north", "support").id == first.id)

print("Two days that were never closed are backfilled, and each sends its statement:")
for handle in tempus.jobs.backfill("close-day", "2024-05-01", "2024-05-03"):
    print(" ", handle.wait(timeout=60))

while tempus.runs.list(state=["pending", "queued", "running"]):
    time.sleep(0.2)
print("The mail that was sent:")
with engine.connect() as connection:
    for (text,) in connection.execute(outbox.select()):
        print(" ", text)
