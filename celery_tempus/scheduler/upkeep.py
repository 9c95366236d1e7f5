"""The chores beside planning and dispatch, on a thread of their own so that they delay no run."""

from __future__ import annotations

import logging
import threading
from datetime import datetime, timedelta

from celery_tempus.client.context import Context
from celery_tempus.client.outage import Outage
from celery_tempus.errors import StoreError
from celery_tempus.model.text import describe_error
from celery_tempus.store import rescue

logger = logging.getLogger("celery_tempus")

_PASS_EVERY = 1.0
_BREAK_IN_CONTACT = timedelta(seconds=5)


class Upkeep:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._in_contact_since: datetime | None = None
        self._last_contact: datetime | None = None
        self._is_stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tempus-upkeep", daemon=True)
        self._fault = Outage("Upkeep", "Beat keeps trying.")

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        self._is_stopped.set()

    def _run(self) -> None:
        self._context.app.set_current()
        while not self._is_stopped.wait(_PASS_EVERY):
            self.step()

    def step(self) -> None:
        try:
            self._do_chores()
            self._fault.end()
        except StoreError:
            self._last_contact = None  # the scheduling loop reports it
        except Exception as error:
            self._fault.report(f"Upkeep failed: {describe_error(error)}", unexpected=True)

    def _do_chores(self) -> None:
        lease = self._context.settings.worker_lease
        self._store.write(rescue.expire)
        # Workers could not renew their leases while the database was away. They get time to come back.
        if self._contact() >= lease / 2:
            for run_id in self._store.write(rescue.rescue, lease):
                logger.warning("Run %s lost its worker.", run_id)

    def _contact(self) -> timedelta:
        """For how long the database has answered without a break."""
        now = self._store.now()
        if (
            self._in_contact_since is None
            or self._last_contact is None
            or abs(now - self._last_contact) > _BREAK_IN_CONTACT
        ):
            self._in_contact_since = now
        self._last_contact = now
        return now - self._in_contact_since
