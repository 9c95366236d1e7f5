"""Sealed messages: Celery's own, under a content type that only a worker with Tempus opens.

Such a message can be executed only through a claim, so sending it again is always safe.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from kombu import compression, serialization

from celery_tempus.model.run_header import HEADER, ORIGIN_HEADER, SEALED_HEADER

# A worker without Tempus prints this in its error, so it says what is missing.
CONTENT_TYPE = "application/x-needs-a-worker-with-celery-tempus"
CONTENT_HEADER = "tempus_content"

_MARK = b"tempus"
_SEAL_HEADERS = (SEALED_HEADER, ORIGIN_HEADER, CONTENT_HEADER)
OUR_HEADERS = (HEADER, *_SEAL_HEADERS)


class Content(NamedTuple):
    """A serialized body, and how to read it."""

    body: bytes
    content_type: str
    content_encoding: str


def serialize(body: Any, options: Mapping[str, Any]) -> Content:
    """Do to a body what kombu's `Producer.publish` would do with these options."""
    content_type, encoding = options.get("content_type"), options.get("content_encoding")
    if not content_type:
        content_type, encoding, body = serialization.dumps(body, serializer=options.get("serializer"))
    if isinstance(body, str):
        return Content(body.encode(encoding or "utf-8"), content_type, encoding or "utf-8")
    return Content(body, content_type, encoding or "binary")


def seal(body: Any, options: Mapping[str, Any]) -> tuple[bytes, dict[str, Any]]:
    """Seal the arguments of a `Producer.publish` whose headers have a run header and an origin."""
    payload, content_type, encoding = serialize(body, options)
    compressed_as = ""
    if options.get("compression"):
        payload, compressed_as = compression.compress(payload, options["compression"])
    headers = {**options["headers"], CONTENT_HEADER: f"{encoding};{compressed_as};{content_type}"}
    headers[SEALED_HEADER] = headers.pop(HEADER)
    changes = {"content_type": CONTENT_TYPE, "content_encoding": "binary", "compression": None}
    return _scrambled(_MARK + payload, headers), {**options, **changes, "headers": headers}


def unseal(body: bytes, headers: Mapping[str, Any]) -> Content:
    """Celery's own content of a sealed message. Raises ValueError if it is damaged."""
    for name in _SEAL_HEADERS:
        if name not in headers:
            raise ValueError(f"its header {name} is missing")
    mark, payload = (clear := _scrambled(body, headers))[: len(_MARK)], clear[len(_MARK) :]
    if mark != _MARK:
        raise ValueError(f"its body or one of the headers {', '.join(_SEAL_HEADERS)} has been changed")
    encoding, compressed_as, content_type = headers[CONTENT_HEADER].split(";", 2)
    if compressed_as:
        payload = compression.decompress(payload, compressed_as)
    return Content(payload, content_type, encoding)


def _scrambled(data: bytes, headers: Mapping[str, Any]) -> bytes:
    """Mask the data with the seal's headers; doing so twice gives it back. This is no encryption.

    A worker that rejects the message logs the start of the body and none of the headers.
    """
    mask = hashlib.shake_128("\n".join(str(headers[name]) for name in _SEAL_HEADERS).encode())
    mixed = int.from_bytes(data, "little") ^ int.from_bytes(mask.digest(len(data)), "little")
    return mixed.to_bytes(len(data), "little")
