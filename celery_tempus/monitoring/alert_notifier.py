"""Tells people of alerts: a signal and a log line always, mail and a webhook where they are set."""

from __future__ import annotations

import html
import json
import logging
import smtplib
import socket
import ssl
import threading
import uuid
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import datetime
from email.message import EmailMessage
from email.utils import format_datetime, parseaddr
from functools import partial
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from celery_tempus import signals
from celery_tempus.context import Context
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.cluster import alerts, notifications
from celery_tempus.model.alert import Alert
from celery_tempus.model.text import describe_error
from celery_tempus.outage_log import Outage

logger = logging.getLogger("celery_tempus")

_TIMEOUT = 10
_MOST_SPELLED_OUT = 20
_BAD_CONTENT = (400, 413, 422)


class NotAccepted(Exception):
    """The server refuses this one message, which would hold up all later ones if it were kept."""


def describe_safely(error: Exception) -> str:
    """Describe an error without quoting a secret URL. Only the text of an OSError is sure not to."""
    return describe_error(error) if isinstance(error, OSError) else type(error).__name__


class AlertNotifier:
    """Stores alerts together with a notification for each channel, and knows how to deliver those."""

    def __init__(self, context: Context) -> None:
        self._store = context.store
        self._settings = context.settings
        self._app_name = context.name
        # Those that are set in this process, each with its receiver's name and what delivers a row to it.
        self.channels: dict[notifications.Channel, tuple[str, Callable[[Row], None]]] = {
            "signal": ("The alert signal", _send_signals)
        }
        if self._settings.alert_mail_to:
            self.channels["mail"] = "The server at tempus_alert_mail_secret_url", self._send_mail
        if url := self._settings.alert_webhook_secret_url:
            self.channels["webhook"] = (
                "The server at tempus_alert_webhook_secret_url",
                partial(self._post, url),
            )

    def raise_and_resolve(self, new: Sequence[Alert], over: Sequence[Alert] = ()) -> None:
        """Raise the `new` alerts and resolve those that are `over`, with one mail and one request for all."""
        batch = uuid.uuid4().hex
        self._store.write(self._record, batch, new, over)
        if notification := self._store.autocommit(notifications.take_own, "signal", batch):
            _send_signals(notification)
            self._store.autocommit(notifications.delete, notification)

    def _record(self, tx: Tx, batch: str, new: Sequence[Alert], over: Sequence[Alert]) -> None:
        if changed := alerts.raise_new(tx, new) + alerts.resolve(tx, over):
            body = json.dumps([asdict(alert) for alert in changed], default=datetime.isoformat)
            for channel in self.channels:
                notifications.add(tx, channel, [batch], body, has_head_start=channel == "signal")

    def _post(self, url: str, notification: Row) -> None:
        # Chat services show `text`, and would read a < in it as a link or a mention.
        text = html.escape(
            "\n".join(f"[{self._app_name}] {line}" for line in _lines(notification)), quote=False
        )
        body = {"app": self._app_name, "text": text, "alerts": json.loads(notification.body_json)}
        try:
            _request(url, json.dumps(body).encode())
        except HTTPError as error:
            error.close()
            if error.code in _BAD_CONTENT:
                raise NotAccepted(describe_error(error)) from None
            raise

    def _send_mail(self, notification: Row) -> None:
        message, lines = EmailMessage(), _lines(notification)
        more = " (and more)" if len(lines) > 1 else ""
        sender = self._settings.alert_mail_from or f"tempus@{socket.getfqdn()}"
        message["Subject"] = " ".join(f"[{self._app_name}] {lines[0][:150]}{more}".split())
        message["From"] = sender
        message["To"] = ", ".join(self._settings.alert_mail_to)
        message["Date"] = format_datetime(notification.created_at)
        # The same in every try, so that a mailbox can drop a second copy.
        message["Message-ID"] = (
            f"<{notification.subject}@{parseaddr(sender)[1].rpartition('@')[2] or 'localhost'}>"
        )
        message.set_content("\n".join(lines))
        url, tls = urlsplit(self._settings.alert_mail_secret_url), ssl.create_default_context()
        connect = partial(smtplib.SMTP_SSL, context=tls) if url.scheme == "smtps" else smtplib.SMTP
        with connect(url.hostname or "localhost", url.port or 0, timeout=_TIMEOUT) as server:
            if url.username:
                if url.scheme == "smtp":
                    server.starttls(context=tls)  # a password never travels in the clear
                server.login(unquote(url.username), unquote(url.password or ""))
            try:
                server.send_message(message)
            except smtplib.SMTPDataError as error:
                if error.smtp_code >= 500:
                    raise NotAccepted(describe_error(error)) from None
                raise


class HeartbeatPinger:
    """Calls `tempus_heartbeat_secret_url` on a thread. A ping means "well now", so it is never retried."""

    def __init__(self, url: str | None) -> None:
        self._url = url
        self._thread: threading.Thread | None = None
        self._outage = Outage("The server at tempus_heartbeat_secret_url", "Beat keeps trying.")

    def ping(self) -> None:
        if self._url and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(
                target=self._ping, args=[self._url], name="tempus-ping", daemon=True
            )
            self._thread.start()

    def _ping(self, url: str) -> None:
        try:
            _request(url, None)
        except Exception as error:
            cause = describe_safely(error)
            self._outage.report(f"The server at tempus_heartbeat_secret_url is not available: {cause}")
        else:
            self._outage.end()


def _alerts_in(notification: Row) -> list[Alert]:
    return [
        Alert(**{**fields, "raised_at": datetime.fromisoformat(fields["raised_at"])})
        for fields in json.loads(notification.body_json)
    ]


def _lines(notification: Row) -> list[str]:
    changed = _alerts_in(notification)
    lines = [str(alert) for alert in changed[:_MOST_SPELLED_OUT]]
    return [*lines, f"And {len(changed) - len(lines):,} more."] if len(changed) > len(lines) else lines


def _send_signals(notification: Row) -> None:
    changed = _alerts_in(notification)
    for alert, line in zip(changed, _lines(notification), strict=False):
        logger.log(logging.WARNING if alert.resolved else logging.ERROR, "%s", line)
    for alert in changed:
        signals.alert.send(sender=alert.kind, alert=alert)


class _NoRedirects(HTTPRedirectHandler):
    """Refuses redirects: a redirected POST would arrive as a GET without its body, and pass for delivered."""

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
