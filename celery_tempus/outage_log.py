"""Logs an outage once, and once more when it is over."""

from __future__ import annotations

import logging
import time

logger = logging.getLogger("celery_tempus")

_REMIND_EVERY = 300


class Outage:
    """Logs a repeating error when it begins, every five minutes while it lasts, and when it ends."""

    def __init__(self, subject: str, consequence: str) -> None:
        self._subject = subject
        self._consequence = consequence
        self._began: float | None = None
        self._logged = 0.0

    @property
    def is_on(self) -> bool:
        return self._began is not None

    def report(self, error: object, *, unexpected: bool = False) -> None:
        now = time.monotonic()
        if self._began is None or now - self._logged > _REMIND_EVERY:
            logger.error("%s. %s", str(error).rstrip(". "), self._consequence, exc_info=unexpected)
            self._logged = now
        if self._began is None:
            self._began = now

    def end(self) -> None:
        began, self._began = self._began, None
        if began is not None:
            logger.warning("%s is back after %.0f s.", self._subject, time.monotonic() - began)
