"""Lays a workflow's tree out as a flat list, since a template cannot include itself. CSS does the drawing."""

from __future__ import annotations

from collections.abc import Iterator

from celery_tempus.admin.views import PartView

Piece = tuple[str, PartView | str]  # a "box" with its part, or "open" or "close" with the kind of frame


def pieces(part: PartView) -> Iterator[Piece]:
    if part.link or part.link_error:
        yield "open", "followed"
    if part.kind in ("chain", "group"):
        yield from _framed(part.kind, part.parts)
    elif part.parts:
        yield "open", "replaced"
        yield "box", part
        yield from pieces(part.parts[0])
        yield "close", "replaced"
    else:
        yield "box", part
    for kind, followers in (("link", part.link), ("link_error", part.link_error)):
        if followers:
            yield from _framed(kind, followers)
    if part.link or part.link_error:
        yield "close", "followed"


def _framed(kind: str, parts: list[PartView]) -> Iterator[Piece]:
    yield "open", kind
    for part in parts:
        yield "open", "member"
        yield from pieces(part)
        yield "close", "member"
    yield "close", kind
