"""A workflow's steps as a tree to draw. Its size is bounded: many steps are one box with counts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import func, select

from celery_tempus.db.planner_hints import unindexed
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.workflows import canvases
from celery_tempus.model import codec
from celery_tempus.model.canvas import COMPOUNDS, FOLLOWERS
from celery_tempus.model.run import DEAD, STATES

_MOST_CANVASES = 25  # further replacements are drawn only on their own steps' pages
_COLUMNS = (
    *("id", "task", "state", "attempt", "queue", "error", "reason", "started_at", "finished_at"),
    "has_steps",
)


@dataclass(slots=True)
class Part:
    """A step, a chain, a group, or a box of "many" steps."""

    kind: Literal["step", "chain", "group", "many"]
    run: Row | None = None  # a step's own, or the first of a box's that has failed
    parts: list[Part] = field(default_factory=list)  # for a step, what has replaced it
    link: list[Part] = field(default_factory=list)
    link_error: list[Part] = field(default_factory=list)
    # These describe a box.
    tasks: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    started_at: datetime | None = None
    finished_at: datetime | None = None
    span: str | None = None


def read(tx: Tx, run_id: str) -> Part | None:
    """Return the tree of a workflow, or of a step that has replaced itself. None until it has steps."""
    return _Reader(tx).canvas(run_id)


def failed_step(tx: Tx, run_id: str) -> str | None:
    canvas = canvases.find(tx, run_id)
    return canvas.failed_run if canvas else None


def _numbers(outline: dict[str, Any]) -> Iterator[int]:
    if "step" in outline:
        yield outline["step"]
    for name in (*COMPOUNDS, *FOLLOWERS):
        for inner in outline.get(name, ()):
            yield from _numbers(inner)


class _Reader:
    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._canvases_left = _MOST_CANVASES
        self._steps, self._runs = tx.tables.steps, tx.tables.runs

    def _select(self, *columns: Any) -> Any:
        return select(*columns).join_from(self._steps, self._runs, self._runs.c.id == self._steps.c.run_id)

    def _select_runs(self) -> Any:
        return self._select(self._steps.c.id.label("step"), *(self._runs.c[name] for name in _COLUMNS))

    def canvas(self, run_id: str) -> Part | None:
        c = self._tx.tables.canvases.c
        row = (
            self._tx.first(select(c.seq, c.outline_json).where(c.run_id == run_id))
            if self._canvases_left
            else None
        )
        if row is None or row.outline_json is None:
            return None
        self._canvases_left -= 1
        outline, base = codec.decode(row.outline_json), canvases.first_id(row)
        drawn = self._steps.c.id.in_([base + number for number in _numbers(outline)])
        return self._part(
            outline, base, {run.step: run for run in self._tx.all(self._select_runs().where(drawn))}
        )

    def _part(self, outline: dict[str, Any], base: int, runs: dict[int, Row]) -> Part | None:
        def parts(name: str) -> list[Part]:
            return [part for inner in outline.get(name, ()) if (part := self._part(inner, base, runs))]

        if "many" in outline:
            part = self._box(base + outline["first"], base + outline["last"], outline["tasks"])
        elif "step" not in outline:
            part = (
                Part("chain", parts=parts("chain"))
                if "chain" in outline
                else Part("group", parts=parts("group"))
            )
        elif run := runs.get(base + outline["step"]):
            inner = self.canvas(run.id) if run.has_steps else None
            part = Part("step", run, [inner] if inner else [])
        else:
            return None  # an errback that has not fired, or a step that is yet to be made
        part.link, part.link_error = parts("link"), parts("link_error")
        return part

    def _box(self, first: int, last: int, tasks: list[str]) -> Part:
        c, inside = self._runs.c, self._steps.c.id.between(first, last)
        about = (c.state, func.count(), func.min(c.started_at), func.max(c.finished_at))
        rows = sorted(
            self._tx.all(self._select(*about).where(inside).group_by(c.state)),
            key=lambda row: STATES.index(row[0]),
        )
        box = Part("many", tasks=tasks, counts={row[0]: row[1] for row in rows}, span=f"{first}-{last}")
        box.started_at = min((row[2] for row in rows if row[2]), default=None)
        box.finished_at = max(row[3] for row in rows) if rows and all(row[3] for row in rows) else None
        if box.counts.keys() & DEAD:
            failed = self._select_runs().where(inside, unindexed(c.state).in_(DEAD))
            box.run = self._tx.first(failed.order_by(self._steps.c.id).limit(1))
        return box
