"""Makes the rows of a canvas's steps and joins, a batch at a time. A resume takes over what has succeeded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import func, select

from celery_tempus.db.pacing import MOST_BYTES
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.runs import new_runs, runs, transitions
from celery_tempus.engine.workflows import canvases, joins
from celery_tempus.model import codec
from celery_tempus.model.call import APPLIED, ROUTING, WORKFLOW_TASK, bare_call, decode_call
from celery_tempus.model.canvas import CALL_FIELDS_OF_STEPS, Part, is_mutable
from celery_tempus.model.graph import START, Graph, Step, graph_of, size_of
from celery_tempus.model.states import Transition
from celery_tempus.model.text import describe_error

_TAKEN_OVER = (
    "attempt",
    "worker",
    "queue",
    "due_at",
    "started_at",
    "finished_at",
    "result_json",
    "result_is_cut",
)


class Plan(NamedTuple):
    """A canvas, ready to be built."""

    graph: Graph
    args: Sequence[Any] = ()  # for its first steps
    kwargs: dict[str, Any] | None = None
    damage: str | None = None


def plan_of(call_json: str, canvas: Row) -> Plan:
    try:
        call = decode_call(call_json)
        graph = graph_of(call.workflow or {}, canvas.result_use)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        damage = f"Its stored canvas cannot be used: {describe_error(error)}"
        return Plan(graph_of({"group": []}), damage=damage)
    return Plan(graph, call.args, call.kwargs) if call.task == WORKFLOW_TASK else Plan(graph)


def stored_call(tx: Tx, run_id: str) -> str:
    c = tx.tables.runs.c
    return tx.scalar(select(c.call_json).where(c.id == run_id)) or ""


def call_of_step(part: Part, root: Row) -> dict[str, Any]:
    """Return a step's call, with what it takes from its workflow."""
    call = {field: part[field] for field in CALL_FIELDS_OF_STEPS if field in part}
    defaults, options = codec.decode(root.defaults_json), call.get("options", {})
    if options.keys() & ROUTING:
        defaults.pop("queue", None)
    if limits := {limit["name"]: limit for limit in (*defaults.get("limits", ()), *call.get("limits", ()))}:
        call["limits"] = list(limits.values())
    return {**defaults, **call, "options": {**options, "root_id": root.run_id}}


def new_step(tx: Tx, canvas: Row, root: Row, call: dict[str, Any]) -> new_runs.NewRun:
    """Build the run of a step that waits for those before it."""
    return new_runs.new_run(
        tx,
        bare_call(call["task"], call.get("queue")),
        codec.encode_nested(call),
        "step",
        tx.now,
        planned_at=root.planned_at,
        parent_id=None if canvas.run_id == root.run_id else canvas.run_id,
        workflow_id=root.run_id,
        workflow_job=root.job,
        trace_json=canvas.trace_json or root.trace_json,
        has_steps="workflow" in call,
        awaits_steps=True,
        always_sealed=True,
        result_use=None,
        wake_at=None,
    )


def build(tx: Tx, canvas: Row, root: Row, plan: Plan, most: int) -> int:
    """Make the next steps and joins, up to `most` of each. Returns how many steps it made."""
    graph, first = plan.graph, canvas.built
    if first == 0:
        canvases.update(tx, canvas, outline_json=codec.encode_nested(graph.outline), damage=plan.damage)
        if not canvas.is_counted:
            canvases.count_steps(tx, root, size_of(graph))
    batch = _Batch(tx, canvas, root, plan, _earlier_steps(tx, canvas, most))
    for number, step in enumerate(graph.steps[first : first + most], first):
        batch.add(number, step)
        if batch.size > MOST_BYTES:
            break
    batch.insert()
    built = first + len(batch.steps)
    is_done = built == len(graph.steps)
    rows = [
        {"id": canvases.first_id(canvas) + number, "waiting": join.waits_for, "is_list": join.is_list}
        for number, join in enumerate(graph.joins[first : None if is_done else built], first)
    ]
    tx.insert(tx.tables.joins, rows)
    is_stopping = canvas.swept is not None
    todo_in = root.run_id if is_stopping or not is_done else None
    canvases.update(tx, canvas, built=None if is_done else built, todo_in=todo_in)
    if is_done and not canvas.awaits_its_turn:
        joins.start(tx, canvas)
    return len(batch.steps)


def _earlier_steps(tx: Tx, canvas: Row, most: int) -> dict[int, Row]:
    """Return, by their numbers, the next steps of the canvas that this one resumes."""
    earlier = canvas.resumes and canvases.find(tx, canvas.resumes)
    if not earlier:
        return {}
    s, r = tx.tables.steps.c, tx.tables.runs.c
    start = canvases.first_id(earlier) + canvas.built
    size = func.length(r.call_json) + func.coalesce(func.length(r.result_json), 0)
    query = select(s.id, s.run_id, s.is_fed, r.state, size.label("size")).join(
        tx.tables.runs, r.id == s.run_id
    )
    rows = tx.all(query.where(s.id.between(start, start + most - 1), s.kind == "task"))
    return {canvases.number_of(row.id): row for row in rows}


class _Batch:
    """The rows that one transaction makes."""

    def __init__(self, tx: Tx, canvas: Row, root: Row, plan: Plan, earlier: dict[int, Row]) -> None:
        self._tx, self._canvas, self._root, self._plan, self._earlier = tx, canvas, root, plan, earlier
        self._corrections = codec.decode(root.corrections_json or "{}")
        self.size = 0
        self.steps: list[dict[str, Any]] = []
        self._tasks: list[tuple[dict[str, Any], Step, Row | None]] = []

    def add(self, number: int, step: Step) -> None:
        base = canvases.first_id(self._canvas)
        row = {
            "id": base + number,
            "kind": step.kind,
            "run_id": None,
            "waits_at": base + step.source,
            "target": base + step.target,
            "takes_result": step.kind == "pass" and step.result_use is not None,
            "is_fed": False,
            "value_json": "[]" if step.kind == "empty" else None,
        }
        self.steps.append(row)
        if step.kind == "errback":
            watched = {"watches_from": base + step.watches_from, "own_from": base + step.own_from}
            row["value_json"] = codec.encode_nested({**watched, "part": step.part})
        elif step.kind == "task":
            earlier = self._earlier.get(number)
            self._tasks.append((row, step, earlier))
            self.size += earlier.size if earlier else 0
            if step.source == START and (self._plan.args or self._plan.kwargs):
                self.size += len(codec.encode([self._plan.args, self._plan.kwargs]))

    def insert(self) -> None:
        tx = self._tx
        earlier_runs = runs.by_id(tx, [earlier.run_id for _, _, earlier in self._tasks if earlier])
        waiting, taken_over, resumed = [], [], []
        for row, step, earlier in self._tasks:
            before = earlier and earlier_runs[earlier.run_id]
            run = self._run(row, step, before, bool(earlier and earlier.is_fed))
            if before and self._takes_over(before):
                done = {name: getattr(before, name) for name in _TAKEN_OVER}
                taken_over.append({**run, **done, "reason": f"Taken over from run {before.id}."})
                continue
            waiting.append(run)
            if before and run["has_steps"]:
                about = {"result_use": step.result_use, "awaits_its_turn": True}
                resumed.append(
                    canvases.new_canvas(
                        run["id"], self._root.run_id, run["call_json"], resumes=before.id, **about
                    )
                )
        transitions.insert(tx, waiting)
        transitions.insert(tx, taken_over, Transition.TAKE_OVER)
        tx.insert(tx.tables.steps, self.steps)
        tx.insert(tx.tables.canvases, resumed)

    def _takes_over(self, before: Row) -> bool:
        has_reported_late = before.state == "lost" and before.result_json is not None
        return bool(before.state == "succeeded" or (has_reported_late and before.id not in self._corrections))

    def _run(self, row: dict[str, Any], step: Step, before: Row | None, was_fed: bool) -> new_runs.NewRun:
        """Build a step's run, and complete its `row` in `steps`."""
        assert step.part is not None
        call = call_of_step(step.part, self._root)
        is_fed = step.source == START
        if is_fed and is_mutable(step.part):
            call["args"] = [*self._plan.args, *call.get("args", ())]
            call["kwargs"] = {**call.get("kwargs", {}), **(self._plan.kwargs or {})}
        is_applied = before is not None and f'"{APPLIED}":' in before.call_json
        if before and (was_fed or is_applied):  # as in any replay, it keeps the arguments that it had
            had = decode_call(before.call_json)
            if APPLIED in had.options:  # or its task's own `apply_async` would fan it out again
                call.update(options={**had.options, "root_id": self._root.run_id}, queue=had.queue)
            call.update(args=had.args, kwargs=had.kwargs)
            call.update({"serialized": had.serialized.to_data()} if had.serialized else {})
            if had.workflow and before.state != "succeeded":
                call["workflow"] = had.workflow
        corrections = self._corrections.get(before.id, {}) if before else {}
        if corrections:
            call.pop("serialized", None)
        run = new_step(self._tx, self._canvas, self._root, {**call, **corrections})
        row.update(run_id=run["id"], is_fed=was_fed or "args" in corrections)
        row["takes_result"] = is_mutable(step.part) and not (is_fed or row["is_fed"])
        return {**run, "result_use": step.result_use}
