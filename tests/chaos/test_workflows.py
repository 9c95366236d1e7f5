"""The checker of the storm's workflows, on made-up evidence."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.chaos.workflows import NEEDS, RESULT, Workflow, violations

LINES = [
    {"event": event, "name": name, "attempt": 1, "time": time + offset}
    for time, name in enumerate(NEEDS)
    for event, offset in (("step", 0), ("step returns", 0.5))
]
SOUND = Workflow("w", "succeeded", RESULT, {"s": "succeeded"}, LINES)


@pytest.mark.parametrize(
    ("changes", "kinds"),
    [
        ({}, []),
        ({"state": "failed", "steps": {"s": "lost"}}, []),
        ({"state": "failed"}, ["untrue"]),
        ({"state": "running"}, ["unfinished"]),
        ({"steps": {"s": "pending"}}, ["unfinished"]),
        ({"result": None}, ["untrue"]),
        ({"lines": [*LINES, LINES[-2]]}, ["doubled"]),
        ({"lines": [*LINES[:-2], {**LINES[-2], "time": 3}]}, ["untrue"]),
    ],
)
def test_it_finds_what_is_wrong(changes, kinds):
    evidence = SimpleNamespace(workflows=[replace(SOUND, **changes)])
    assert [violation.kind for violation in violations(evidence)] == kinds
