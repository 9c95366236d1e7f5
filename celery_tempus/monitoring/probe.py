"""What a replica tells about itself over HTTP. The probe answers from memory alone."""

from __future__ import annotations

import logging
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from celery_tempus.db.store import Store
from celery_tempus.model.text import describe_error

if TYPE_CHECKING:
    from celery_tempus.monitoring.http_server import Page

logger = logging.getLogger("celery_tempus")

_PLAIN = "text/plain; charset=utf-8"


class Probe:
    """Serves /live and /ready from what the scheduling loop last reported, and opens the metrics port."""

    def __init__(self, store: Store, replica_id: str) -> None:
        self._store = store
        self._replica_id = replica_id
        self._stepped_at = time.monotonic()
        self._why_not_ready: str | None = "Starting."
        self._servers = ExitStack()

    def note_step(self, why_not_ready: str | None) -> None:
        """Record that the loop has made a step, and why beat is not ready if it is not."""
        self._stepped_at, self._why_not_ready = time.monotonic(), why_not_ready

    def start(self) -> None:
        """Open the ports that are set. One that cannot be opened is logged, and beat goes on without it."""
        settings = self._store.settings
        if settings.probe_port:
            pages = {"/live": self._live, "/ready": self._ready}
            self._open("tempus_probe_port", settings.probe_host, settings.probe_port, pages, _PLAIN)
        if settings.metrics_port:
            try:
                from celery_tempus.monitoring.metrics import CONTENT_TYPE, Metrics
            except ImportError as error:
                logger.error(
                    "tempus_metrics_port is set, but prometheus-client is missing (%s). "
                    "Scheduling goes on without metrics. Install it: pip install prometheus-client",
                    error,
                )
                return
            pages = {"/metrics": Metrics(self._store, self._replica_id).page}
            self._open(
                "tempus_metrics_port", settings.metrics_host, settings.metrics_port, pages, CONTENT_TYPE
            )

    def close(self) -> None:
        self._servers.close()

    def _open(self, setting: str, host: str, port: int, pages: dict[str, Page], content_type: str) -> None:
        from celery_tempus.monitoring.http_server import HttpServer

        try:
            self._servers.callback(HttpServer(host, port, pages, content_type).close)
        except (OSError, TypeError, ValueError) as error:  # the last two for a host that is no name at all
            logger.error(
                "%s: cannot listen on %s port %d (%s). Scheduling goes on without %s.",
                *(setting, host, port, describe_error(error), " and ".join(pages)),
            )
        else:
            logger.info("Serving %s on %s port %d.", " and ".join(pages), host, port)

    def _stall(self) -> str | None:
        silence = time.monotonic() - self._stepped_at
        is_stalled = silence > self._store.settings.probe_timeout.total_seconds()
        return f"The scheduling loop has not stepped for {silence:.0f} s." if is_stalled else None

    def _live(self) -> tuple[int, str]:
        return _answer(self._stall())

    def _ready(self) -> tuple[int, str]:
        return _answer(self._stall() or self._why_not_ready)


def _answer(problem: str | None) -> tuple[int, str]:
    return (503, f"{problem}\n") if problem else (200, "ok\n")
