"""A canvas as a graph. Each step leads from one join to another, and starts when its first join is complete.

A join is complete when all the steps that lead to it have ended. Its value is the result of its one step,
or the list of a group's. Join 0 is the start, 1 has the canvas's result, and 2 also waits for links and
errbacks.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from celery_tempus.model.canvas import FOLLOWERS, Part, is_mutable

START, RESULT, END = 0, 1, 2

# A "task" is a run. An "errback" becomes one if it fires. The others only hand on a value: that of their
# first join, or an empty group's.
Kind = Literal["task", "errback", "pass", "empty"]
# What becomes of a result: a later step takes it, or it is part of the workflow's.
ResultUse = Literal["passed", "final"] | None

_MOST_DRAWN = {"group": 12, "chain": 30}
_MOST_BOXES = 120
_MOST_TASKS_NAMED = 3


@dataclass(slots=True)
class Step:
    kind: Kind
    source: int
    target: int
    part: Part | None = None
    result_use: ResultUse = None
    # An errback fires for a failure from step `watches_from` on. Before `own_from`, that is a chord's header.
    watches_from: int = 0
    own_from: int = 0


@dataclass(slots=True)
class Join:
    waits_for: int = 0
    is_list: bool = False


@dataclass(slots=True)
class Graph:
    """Steps and joins are known by their places in these lists. A step comes after all that it needs."""

    steps: list[Step] = field(default_factory=list)
    joins: list[Join] = field(default_factory=lambda: [Join(), Join(), Join()])
    outline: dict[str, Any] = field(default_factory=dict)  # what to draw; see `_Builder._add`


def graph_of(canvas: Part, result_use: ResultUse = "final") -> Graph:
    """Build the graph of a checked canvas. `result_use` is what becomes of its own result."""
    builder = _Builder()
    graph = builder.graph
    graph.outline = builder.add(canvas, START, RESULT)
    builder.step(Step("pass", RESULT, END))
    uses: dict[int, ResultUse] = {RESULT: result_use}
    for step in reversed(graph.steps):
        step.result_use = uses.get(step.target)
        if step.kind == "pass" and uses.get(step.source) != "passed":
            uses[step.source] = step.result_use or uses.get(step.source)
        elif step.kind == "task" and step.part and is_mutable(step.part):
            uses[step.source] = "passed"
    return graph


def size_of(graph: Graph) -> int:
    return sum(step.kind != "pass" for step in graph.steps)


class _Builder:
    def __init__(self) -> None:
        self.graph = Graph()
        self._boxes = 0

    def step(self, step: Step) -> int:
        self.graph.steps.append(step)
        self.graph.joins[step.target].waits_for += 1
        return len(self.graph.steps) - 1

    def _new_join(self) -> int:
        self.graph.joins.append(Join())
        return len(self.graph.joins) - 1

    def add(
        self, part: Part, source: int, target: int, is_member: bool = False, header: int | None = None
    ) -> dict[str, Any]:
        """Add a part between two joins, and return its outline.

        With `is_member`, `target` gathers a group. `header` is the first step of a group just before it.
        """
        if not (part.keys() & FOLLOWERS or (is_member and "group" in part)):
            return self._add(part, source, target, is_member, header)
        first, own = len(self.graph.steps), self._new_join()
        outline = self._add(part, source, own, False, header)
        self.step(Step("pass", own, target))
        if links := [self.add(link, own, END) for link in part.get("link", ())]:
            outline["link"] = links[: _MOST_DRAWN["group"]]
        for errback in part.get("link_error", ()):
            watched = first if header is None else header
            number = self.step(Step("errback", own, END, errback, watches_from=watched, own_from=first))
            outline.setdefault("link_error", []).append({"step": number})
        return outline

    def _add(
        self, part: Part, source: int, target: int, is_member: bool, header: int | None
    ) -> dict[str, Any]:
        """The outline is `{step: number}`, `{chain: [...]}`, `{group: [...]}`, or one box for many steps."""
        if "task" in part:
            self._boxes += 1
            return {"step": self.step(Step("task", source, target, part))}
        first, boxes = len(self.graph.steps), self._boxes
        kind = "chain" if "chain" in part else "group"
        drawn = (
            self._chain(part["chain"], source, target, is_member, header)
            if kind == "chain"
            else self._group(_flattened(part), source, target, header)
        )
        is_too_big = self._boxes - boxes > _MOST_BOXES or (kind == "group" and self._boxes > 2 * _MOST_BOXES)
        if len(drawn) <= _MOST_DRAWN[kind] and not is_too_big:
            return {kind: drawn}
        self._boxes = boxes + 1
        tasks = Counter(
            step.part["task"] for step in self.graph.steps[first:] if step.kind == "task" and step.part
        )
        named = [task for task, _ in tasks.most_common(_MOST_TASKS_NAMED)]
        return {"many": kind, "first": first, "last": len(self.graph.steps) - 1, "tasks": named}

    def _chain(
        self, members: list[Part], source: int, target: int, is_member: bool, header: int | None
    ) -> list[dict[str, Any]]:
        drawn = []
        for position, member in enumerate(members, 1):
            is_last, first = position == len(members), len(self.graph.steps)
            following = target if is_last else self._new_join()
            drawn.append(self.add(member, source, following, is_member and is_last, header))
            source, header = following, first if "group" in member else None
        return drawn

    def _group(
        self, members: list[Part], source: int, target: int, header: int | None
    ) -> list[dict[str, Any]]:
        if not members:
            self.step(Step("empty", source, target))
        elif target != END:
            self.graph.joins[target].is_list = True
        # Celery copies a group's errback to each member. One copy is enough for a failed header.
        return [
            self.add(member, source, target, True, None if at else header)
            for at, member in enumerate(members)
        ]


def _flattened(group: Part) -> list[Part]:
    return [
        each for member in group["group"] for each in (_flattened(member) if "group" in member else [member])
    ]
