"""Delivers stored notifications: outcomes to Celery's result backend, and alerts to people.

A notification is a row, written in the transaction that it tells of. Any beat or worker may take it under a
delivery lease. It is deleted once it is delivered, and otherwise tried again later.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from celery_tempus.broker import result_backend
from celery_tempus.context import Context
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.cluster import notifications
from celery_tempus.errors import StoreError
from celery_tempus.model.text import describe_error
from celery_tempus.monitoring.alert_notifier import AlertNotifier, NotAccepted, describe_safely
from celery_tempus.outage_log import Outage

logger = logging.getLogger("celery_tempus")

_LEFT_TO_WORKERS = timedelta(minutes=10)


class _Route(NamedTuple):
    """How one channel's next notification is taken and delivered."""

    receiver: str
    take: Callable[[Tx], Row | None]
    deliver: Callable[[Row], None]
    describe: Callable[[Exception], str] = describe_error


class NotificationSender:
    """Sends the stored notifications that are due, on threads of its own."""

    def __init__(self, context: Context, *, is_in_worker: bool = False) -> None:
        self._app, self._store = context.app, context.store
        self._routes = _routes(context, is_in_worker)
        self._threads: dict[notifications.Channel, threading.Thread] = {}
        self._outages = {
            channel: Outage(route.receiver, "What it has not been told is kept, and tried again.")
            for channel, route in self._routes.items()
        }

    def send_due(self) -> None:
        """Start delivering what is due, on a thread for each channel, so a slow server holds up no other."""
        for channel in self._store.read(notifications.channels_due):
            thread = self._threads.get(channel)
            if channel in self._routes and not (thread and thread.is_alive()):
                thread = threading.Thread(
                    target=self._run, args=[channel], name="tempus-notifications", daemon=True
                )
                self._threads[channel] = thread
                thread.start()

    def _run(self, channel: notifications.Channel) -> None:
        self._app.set_current()
        with suppress(StoreError):  # the process reports it, and the lease runs out
            while self._deliver_one(self._routes[channel], self._outages[channel]):
                pass

    def _deliver_one(self, route: _Route, outage: Outage) -> bool:
        """Deliver the channel's next notification. Returns whether to go on to another."""
        notification = self._store.autocommit(route.take)
        if notification is None:
            return False
        try:
            route.deliver(notification)
        except StoreError:
            raise
        except NotAccepted as error:
            logger.error("%s refused an alert for its content: %s", route.receiver, error)
        except Exception as error:
            self._store.autocommit(notifications.postpone, notification)
            outage.report(f"{route.receiver} is not available: {route.describe(error)}")
            return False
        self._store.autocommit(notifications.delete, notification)
        outage.end()
        return True


def _routes(context: Context, is_in_worker: bool) -> dict[notifications.Channel, _Route]:
    """Return the channels for which this process has the settings."""
    app, notifier = context.app, AlertNotifier(context)
    # A beat that runs without the app's code has no result backend, though the workers may have one.
    wait = None if is_in_worker or app.conf.result_backend else _LEFT_TO_WORKERS
    routes: dict[notifications.Channel, _Route] = {
        "backend": _Route(
            "The result backend",
            partial(notifications.take_any, channel="backend", older_than=wait),
            partial(result_backend.deliver, app, context.store),
        )
    }
    for channel, (receiver, deliver) in notifier.channels.items():
        take = partial(notifications.take_oldest, channel=channel)
        routes[channel] = _Route(receiver, take, deliver, describe_safely)
    return routes
