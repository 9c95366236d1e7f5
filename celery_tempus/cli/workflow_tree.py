"""Prints a workflow's steps as a tree."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from celery_tempus.admin.views import PartView, RunDetail, StepView
from celery_tempus.cli import output
from celery_tempus.model.text import quantity

_LONGEST_NOTE = 160


def print_steps(run: RunDetail) -> None:
    if run.steps:
        output.heading("Steps")
        Console(highlight=False).print(_tree(run.steps, run.workflow_id or run.id))


def _tree(part: PartView, workflow_id: str, prefix: str = "") -> Tree:
    tree = Tree(Text(prefix) + _label(part))
    if part.kind == "many":
        if part.run:
            tree.add(_step(part.run))
        tree.add(output.text(f"runs list --workflow {workflow_id[:8]} --span {part.span}", "dim"))
    branches = (("", part.parts), ("link: ", part.link), ("link_error: ", part.link_error))
    tree.children += [_tree(inner, workflow_id, label) for label, parts in branches for inner in parts]
    return tree


def _label(part: PartView) -> Text:
    if part.kind == "many":
        counts = (Text(f"{number:,} ") + output.state(state) for state, number in part.counts.items())
        size = quantity(sum(part.counts.values()), "step")
        return output.text(f"{size} of {', '.join(part.tasks)}: ") + Text(", ").join(counts)
    return _step(part.run) if part.run else output.text(part.kind, "dim")


def _step(step: StepView) -> Text:
    note = " ".join((step.error or ("" if step.state == "succeeded" else step.reason) or "").split())
    words = [
        step.task,
        output.state(step.state),
        output.duration(step.seconds),
        f"attempt {step.attempt}" if step.attempt > 1 else "",
        output.text(step.id[:8], "dim"),
        note[:_LONGEST_NOTE],
    ]
    return Text("  ").join(output.text(word) for word in words if word)
