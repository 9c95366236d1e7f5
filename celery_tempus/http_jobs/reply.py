"""What a run keeps of an HTTP reply: the start of its body, uncompressed, as text, with secrets masked."""

from __future__ import annotations

import codecs
import html
import json
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import quote, quote_plus

from celery_tempus.model import codec
from celery_tempus.model.secrets import MASK

if TYPE_CHECKING:
    import httpx

MAX_BODY = 64 * 1024
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CHARSET_IN_MARKUP = re.compile(rb"""<(?:meta\s[^>]*charset|\?xml\s[^>]*encoding)=["']?([\w-]+)""", re.I)


class Reply:
    """Collects a reply as it arrives, so that a call which is cut short still has a result."""

    def __init__(self) -> None:
        self.secrets: list[str] = []
        self.started = time.monotonic()
        self._status: int | None = None
        self._charset: str | None = None
        self._body = bytearray()
        self._is_whole = False
        self._is_unreadable = False

    def read(self, response: httpx.Response) -> None:
        """Read the body to its end, or until there is more than is kept."""
        self._status, self._charset = response.status_code, response.charset_encoding
        encoding = response.headers.get("Content-Encoding", "").strip().lower()
        chunks = response.iter_raw()
        try:
            for chunk in chunks if encoding in ("", "identity") else _uncompressed(chunks):
                self._body += chunk
                if len(self._body) > MAX_BODY:
                    return
        except zlib.error:
            self._is_unreadable = True
        else:
            self._is_whole = True

    def result(self) -> codec.Bounded:
        # A server may echo the request's headers, as they came or in its own charset.
        spellings = _spellings(self.secrets)
        body = bytes(self._body[:MAX_BODY]).decode("latin-1")
        text = _masked(_decoded(_masked(body, spellings).encode("latin-1"), self._charset), spellings)
        if not self._is_whole:
            text = _with_end_masked(text.removesuffix("\ufffd"), spellings)
        if self._is_unreadable:
            text += "[The reply is compressed, but is not valid gzip or deflate.]"
        return codec.Bounded(
            status=self._status,
            duration=round(time.monotonic() - self.started, 3),
            body=text,
            truncated=len(self._body) > MAX_BODY,
        )


def _uncompressed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Undo gzip or deflate in bounded steps. httpx would expand a small chunk to any size at once."""
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    for chunk in chunks:
        while chunk:
            if inflater.eof:  # a gzip body may have several members
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            yield inflater.decompress(chunk, MAX_BODY + 1)
            chunk = inflater.unused_data or inflater.unconsumed_tail


def _decoded(body: bytes, charset: str | None) -> str:
    """Decode a body by its byte order mark, else its header's charset, else its markup's, else as UTF-8."""
    marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if body.startswith(mark)), None)
    in_markup = _CHARSET_IN_MARKUP.search(body[:1024]) if body.lstrip().startswith(b"<") else None
    with suppress(LookupError, ValueError):  # the server names a charset that Python lacks
        return body.decode(marked or charset or (in_markup[1].decode() if in_markup else "utf-8"), "replace")
    return body.decode(errors="replace")


def _spellings(secrets: Iterable[str]) -> list[str]:
    """Return each secret as it is, and as JSON, a URL and HTML would escape it."""
    texts: set[str] = set()
    for secret in secrets:
        in_json = json.dumps(secret)[1:-1]
        texts |= {secret, in_json, in_json.replace("/", "\\/"), html.escape(secret)}
        texts |= {quote(secret), quote(secret, safe=""), quote_plus(secret)}
    return sorted(texts, key=len, reverse=True)  # one may hold another


def _masked(text: str, spellings: Iterable[str]) -> str:
    for spelling in spellings:
        text = text.replace(spelling, MASK.ljust(len(spelling), "*"))
    return text


def _with_end_masked(text: str, spellings: Iterable[str]) -> str:
    """Mask the start of a secret at the end of a text that was cut."""
    starts = (spelling[:size] for spelling in spellings for size in range(1, len(spelling)))
    cut = max((len(start) for start in starts if text.endswith(start)), default=0)
    return text[: len(text) - cut] + "*" * cut
