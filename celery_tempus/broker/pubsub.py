"""Tells the replicas of a change after its commit, over Redis or else PostgreSQL.

They also poll, so a lost message only costs time.
"""

from __future__ import annotations

import json
import logging
import threading
from collections.abc import Callable
from contextlib import closing, suppress

from celery_tempus.broker.redis_link import RedisLink
from celery_tempus.db import notify
from celery_tempus.db.store import Store
from celery_tempus.db.transaction import AfterCommit
from celery_tempus.model.text import describe_error
from celery_tempus.outage_log import Outage

logger = logging.getLogger("celery_tempus")

CHANNEL = "sync"
_MOST_NAMES = 100
_PING_EVERY = 5
_RECONNECT_AFTER = 1


def announce(link: RedisLink, store: Store, after_commit: AfterCommit) -> None:
    """Publish what a commit has changed."""
    events: dict[str, list[str]] = {
        event: [] for event in (["due"] if after_commit.has_work else []) + after_commit.notices
    }
    for name, change in after_commit.jobs:
        events.setdefault("remove" if change == "deleted" else "upsert", []).append(name)
    for event, names in events.items():
        if _is_over_the_database(link, store):  # whose messages are too short for the names
            notify.send(store, link.key(CHANNEL), json.dumps({"event": event, "store": store.id}))
            continue
        # A channel spans all of a server's databases, so each message names its store.
        text = json.dumps({"event": event, "jobs": names[:_MOST_NAMES], "store": store.id})
        link.attempt(lambda client: client.publish(link.key(CHANNEL), text))  # noqa: B023


def _is_over_the_database(link: RedisLink, store: Store) -> bool:
    return not link.is_configured and store.settings.sync_backend != "off" and notify.is_available(store)


class Listener:
    """Subscribes on a thread of its own, and passes each event of this store to `on_event`."""

    def __init__(self, link: RedisLink, store: Store, on_event: Callable[[str], None]) -> None:
        self.is_subscribed = False
        self._link = link
        self._store = store
        self._on_event = on_event
        self._is_stopped = threading.Event()
        self._outage = Outage("Redis pub/sub", "Until it is back, changes are found by polling.")

    def start(self) -> None:
        if self._link.is_configured:
            threading.Thread(target=self._run, name="tempus-listener", daemon=True).start()
        elif _is_over_the_database(self._link, self._store):
            threading.Thread(target=self._run_on_database, name="tempus-listener", daemon=True).start()

    def stop(self) -> None:
        self._is_stopped.set()

    def _run(self) -> None:
        while not self._is_stopped.is_set():
            try:
                self._listen()
            except Exception as error:
                if not self._is_stopped.is_set():
                    self._outage.report(f"Redis pub/sub is not available: {describe_error(error)}")
            self.is_subscribed = False
            self._link.drop()
            self._is_stopped.wait(_RECONNECT_AFTER)

    def _run_on_database(self) -> None:
        while not self._is_stopped.is_set():
            try:
                self._listen_to_database()
            except notify.CannotListen:
                return
            except Exception as error:  # the scheduling loop reports an outage of the database
                logger.debug("Listening to the database failed: %s", describe_error(error))
            self.is_subscribed = False
            self._is_stopped.wait(_RECONNECT_AFTER)

    def _listen_to_database(self) -> None:
        with closing(notify.listen(self._store, self._link.key(CHANNEL))) as news:
            for texts in news:
                if self._is_stopped.is_set():
                    return
                if not self.is_subscribed:
                    self._note_subscription()
                for text in texts:
                    self._deliver(text)

    def _note_subscription(self) -> None:
        self.is_subscribed = True
        self._on_event("due")  # for whatever was said before

    def _listen(self) -> None:
        with self._link.client().pubsub() as subscription:
            subscription.subscribe(self._link.key(CHANNEL))
            awaits_answer = True
            while not self._is_stopped.is_set():
                message = subscription.get_message(timeout=_PING_EVERY)
                if message is None and awaits_answer:
                    raise TimeoutError("no answer to a ping")
                awaits_answer = message is None
                if message is None:
                    subscription.ping()
                elif message["type"] == "subscribe":
                    self._outage.end()
                    self._note_subscription()
                elif message["type"] == "message":
                    self._deliver(message["data"])

    def _deliver(self, text: bytes) -> None:
        with suppress(ValueError, TypeError, KeyError):
            message = json.loads(text)
            if message["store"] == self._store.id:
                self._on_event(message["event"])
