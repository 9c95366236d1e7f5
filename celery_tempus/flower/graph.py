"""Lays a chain of jobs out from left to right."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from celery_tempus.admin.views import LinkView

WIDTH, HEIGHT = 170, 34
_ACROSS, _DOWN = 290, 56


class Graph(NamedTuple):
    positions: dict[str, tuple[int, int]]  # each job's top left corner
    width: int
    height: int


def lay_out(links: Sequence[LinkView]) -> Graph:
    columns = {name: 0 for link in links for name in (link.source, link.target)}
    for _ in range(len(columns)):  # links form no cycle, so no path is longer
        for link in links:
            columns[link.target] = max(columns[link.target], columns[link.source] + 1)
    filled: Counter[int] = Counter()
    positions = {}
    for name, column in columns.items():
        positions[name] = (column * _ACROSS + 2, filled[column] * _DOWN + 12)
        filled[column] += 1
    width, height = (max((place[axis] for place in positions.values()), default=0) for axis in (0, 1))
    return Graph(positions, width + WIDTH + 2, height + HEIGHT + 4)
