"""Where a message goes, read from the options with which Celery publishes it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from celery import Celery
from kombu import Exchange

from celery_tempus.model.text import as_name


def _name(exchange: Exchange | str | None) -> str:
    return str(getattr(exchange, "name", exchange) or "")


def is_broadcast(app: Celery, options: Mapping[str, Any]) -> bool:
    name = _name(options.get("exchange"))
    if not name:
        return False
    # Celery passes the exchange by name, and declares nothing for a `Broadcast` queue.
    queues = [*(options.get("declare") or ()), *app.amqp.queues.values()]
    exchanges = [options.get("exchange"), *(getattr(queue, "exchange", None) for queue in queues)]
    return any(
        isinstance(exchange, Exchange) and exchange.name == name and exchange.type == "fanout"
        for exchange in exchanges
    )


def queue_reached(options: Mapping[str, Any]) -> str | None:
    """The queue that a message with these options reaches, or None if that is in doubt."""
    exchange, key = _name(options.get("exchange")), options.get("routing_key")
    if not exchange:
        return as_name(key) if key else None
    for queue in options.get("declare") or ():
        bound_to = getattr(queue, "exchange", None)
        if bound_to and bound_to.name == exchange and _takes(bound_to.type, queue.routing_key, key):
            return as_name(queue.name)
    return None


def _takes(exchange_type: str, binding: str | None, key: str | None) -> bool:
    if exchange_type == "topic":
        wildcards = {"*": r"\.[^.]*", "#": r"(?:\.[^.]*)*"}  # one word, and any number of words
        words = (binding or "").split(".")
        pattern = "".join(wildcards.get(word) or re.escape(f".{word}") for word in words)
        return re.fullmatch(pattern, f".{key or ''}") is not None
    return exchange_type != "direct" or binding == key
