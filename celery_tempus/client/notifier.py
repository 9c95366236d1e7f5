"""Tells people of alerts: a signal and a log line always, mail and a webhook where they are set."""

from __future__ import annotations

import html
import json
import logging
import smtplib
import socket
import ssl
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import datetime
from email.message import EmailMessage
from email.utils import formatdate
from functools import partial
from queue import SimpleQueue
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from celery_tempus import signals
from celery_tempus.client.context import Context
from celery_tempus.model.alert import Alert
from celery_tempus.model.text import describe_error
from celery_tempus.sync.outage import Outage

logger = logging.getLogger("celery_tempus")

_TIMEOUT = 10
_RETRY_AFTER = (1, 5, 30, 60, 120, 300, 600)
_MOST_SPELLED_OUT = 20


class _Courier:
    """Delivers in order, on a thread of its own, so that a slow server holds up nothing else."""

    def __init__(self, setting: str, retry_after: Sequence[float]) -> None:
        self._setting = setting
        self._retry_after = retry_after
        self._parcels: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="tempus-alerts", daemon=True)
        self._outage = Outage(f"The server at {setting}", "What it was not told is in this log.")

    @property
    def is_behind(self) -> bool:
        return not self._parcels.empty()

    def send(self, deliver: Callable[[], None]) -> None:
        self._parcels.put(deliver)
        if self._thread.ident is None:
            self._thread.start()

    def _run(self) -> None:
        while True:
            deliver = self._parcels.get()
            for pause in (0, *self._retry_after):
                time.sleep(pause)
                try:
                    deliver()
                except Exception as error:
                    # Only these errors are sure not to quote the URL, which is a secret.
                    cause = describe_error(error) if isinstance(error, OSError) else type(error).__name__
                    self._outage.report(f"The server at {self._setting} is not available: {cause}")
                else:
                    self._outage.end()
                    break


class Notifier:
    def __init__(self, context: Context) -> None:
        self._settings = context.settings
        self._app_name = context.name
        self._mail = _Courier("tempus_alert_mail_secret_url", _RETRY_AFTER)
        self._webhook = _Courier("tempus_alert_webhook_secret_url", _RETRY_AFTER)
        self._heartbeat = _Courier("tempus_heartbeat_secret_url", ())

    def tell(self, alerts: Sequence[Alert]) -> None:
        """One mail and one request, however many alerts there are."""
        if not alerts:
            return
        lines = [str(alert) for alert in alerts[:_MOST_SPELLED_OUT]]
        if len(alerts) > len(lines):
            lines.append(f"And {len(alerts) - len(lines):,} more.")
        for alert, line in zip(alerts, lines, strict=False):
            logger.log(logging.WARNING if alert.resolved else logging.ERROR, "%s", line)
        if self._settings.alert_mail_to:
            self._mail.send(partial(self._send_mail, lines))
        if url := self._settings.alert_webhook_secret_url:
            # Chat services show `text`, and would read a < in it as a link or a mention.
            text = html.escape("\n".join(f"[{self._app_name}] {line}" for line in lines), quote=False)
            body = {"app": self._app_name, "text": text, "alerts": [asdict(alert) for alert in alerts]}
            self._webhook.send(partial(_request, url, json.dumps(body, default=datetime.isoformat).encode()))
        for alert in alerts:
            signals.alert.send(sender=alert.kind, alert=alert)

    def all_is_well(self) -> None:
        if (url := self._settings.heartbeat_secret_url) and not self._heartbeat.is_behind:
            self._heartbeat.send(partial(_request, url, None))

    def _send_mail(self, lines: Sequence[str]) -> None:
        message = EmailMessage()
        more = " (and more)" if len(lines) > 1 else ""
        message["Subject"] = " ".join(f"[{self._app_name}] {lines[0][:150]}{more}".split())
        message["From"] = self._settings.alert_mail_from or f"tempus@{socket.getfqdn()}"
        message["To"] = ", ".join(self._settings.alert_mail_to)
        message["Date"] = formatdate()
        message.set_content("\n".join(lines))
        url, tls = urlsplit(self._settings.alert_mail_secret_url), ssl.create_default_context()
        connect = partial(smtplib.SMTP_SSL, context=tls) if url.scheme == "smtps" else smtplib.SMTP
        with connect(url.hostname or "localhost", url.port or 0, timeout=_TIMEOUT) as server:
            if url.username:
                if url.scheme == "smtp":
                    server.starttls(context=tls)  # a password never travels in the clear
                server.login(unquote(url.username), unquote(url.password or ""))
            server.send_message(message)


class _NoRedirects(HTTPRedirectHandler):
    """A redirected POST would arrive as a GET without its body, and pass for delivered."""

    def redirect_request(self, *_: object) -> None:
        return None


def _request(url: str, body: bytes | None) -> None:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = Request(parts._replace(netloc=host).geturl(), body, {"User-Agent": "celery-tempus"})
    if body:
        request.add_header("Content-Type", "application/json")
    if login:
        request.add_unredirected_header(
            "Authorization", f"Basic {b64encode(unquote(login).encode()).decode()}"
        )
    build_opener(*([_NoRedirects] if body else [])).open(request, timeout=_TIMEOUT).close()
