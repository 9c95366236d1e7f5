"""The storm's workflow, which fans out at run time and joins twice, and how its runs are judged."""

import json
from dataclasses import dataclass

import sqlalchemy as sa

from tests.chaos.records import UNFINISHED, Violation, grouped

JOB = "pipeline"
PARTS = [f"part {number}" for number in range(4)]
# What each step needs to have returned before it starts.
NEEDS = {
    "first": [],
    "fan out": ["first"],
    "side": ["first"],
    **{part: ["first"] for part in PARTS},
    "inner join": PARTS,
    "join": ["inner join", "side"],
}
RESULT = {"join": [[{"inner join": [[{part: []} for part in PARTS]]}, {"side": [{"first": []}]}]]}

APP = f"""
from celery import chord

@app.task(name="step", bind=True)
def step(self, *given, name):
    note("step", name=name, attempt=self.request.retries + 1)
    time.sleep(0.05)
    if name == "fan out":
        return self.replace(chord([step.s(name=part) for part in {PARTS}], step.s(name="inner join")))
    note("step returns", name=name)
    return {{name: given}}
"""


def definition():
    def step(name):
        return {"task": "step", "kwargs": {"name": name}}

    canvas = {"chain": [step("first"), {"group": [step("fan out"), step("side")]}, step("join")]}
    retry = {"attempts": 2, "delay": 0.3}
    return {"name": JOB, "workflow": canvas, "schedule": "*/5 * * * * *", "overlap": "allow", "retry": retry}


@dataclass(frozen=True)
class Workflow:
    id: str
    state: str
    result: object
    steps: dict[str, str]  # the state of each, by its id
    lines: list[dict]  # its steps' lines in the ledger


def is_ours(run):
    return run.job == JOB or run.workflow_id is not None


def read(engine, ledger):
    with engine.connect() as connection:
        table = sa.Table("tempus_runs", sa.MetaData(), autoload_with=connection)
        runs = [run for run in connection.execute(table.select()) if is_ours(run)]
    steps, found = grouped(runs, lambda run: run.workflow_id), []
    lines = grouped(
        (line for line in ledger if line["event"].startswith("step")), lambda line: line["task_id"]
    )
    for run in steps[None]:
        own = {step.id: step.state for step in steps[run.id]}
        result = json.loads(run.result_json or "null")
        found.append(Workflow(run.id, run.state, result, own, [line for id in own for line in lines[id]]))
    return found


def violations(evidence):
    for workflow in evidence.workflows:
        for kind, text in _faults(workflow):
            yield Violation(kind, f"workflow {workflow.id} ({workflow.state}): {text}")


def _faults(workflow):
    starts = [line for line in workflow.lines if line["event"] == "step"]
    returns = [line for line in workflow.lines if line["event"] == "step returns"]
    if {workflow.state, *workflow.steps.values()} & {*UNFINISHED}:
        yield "unfinished", f"its steps are {sorted(workflow.steps.values())}"
    for (name, attempt), lines in grouped(starts, lambda line: (line["name"], line["attempt"])).items():
        if len(lines) > 1:
            yield "doubled", f"attempt {attempt} of its step {name!r} started {len(lines)} times"
    for start in starts:
        before = {line["name"] for line in returns if line["time"] <= start["time"]}
        if missing := set(NEEDS[start["name"]]) - before:
            yield "untrue", f"its step {start['name']!r} started before {sorted(missing)} had returned"
    if workflow.state == "succeeded" and workflow.result != RESULT:
        yield "untrue", f"its result is {workflow.result}"
    is_excused = workflow.state == "failed" and "lost" in workflow.steps.values()
    if workflow.state not in ("succeeded", "missed", *UNFINISHED) and not is_excused:
        yield "untrue", "no step of it was lost"
