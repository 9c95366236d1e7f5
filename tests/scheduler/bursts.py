"""Many jobs that fall due together, and what reaches the broker of them."""

from tests.scheduler.stepping import HOUR


def save_burst(cluster, count, **fields):
    """Returns their instant."""
    instant = cluster.tempus.store.now().replace(microsecond=0) + HOUR
    shared = {"task": "shop.work", "schedule": {"every": "1d"}, "starts_at": instant - 24 * HOUR, **fields}
    cluster.tempus.jobs.save_many({"name": f"job{n}", "args": [n], **shared} for n in range(count))
    return instant


def take_sent(beat):
    """Empty the queue, through the beat's own transport options."""
    with beat.app.connection_for_read() as connection:
        channel = connection.default_channel
        return list(iter(lambda: channel.basic_get("celery", no_ack=True), None))


def first_arguments(messages):
    return [message.decode()[0][0] for message in messages]


def states(cluster):
    return {run.state for run in cluster.tempus.runs.list(limit=None)}
