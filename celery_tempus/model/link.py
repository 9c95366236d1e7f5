"""A job that follows another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, Literal

from celery_tempus.model.fields import Duration, Model, Name

_ENDINGS = {
    "success": {"succeeded"},
    "failure": {"failed", "lost"},
    "timeout": {"timeout"},
    "always": {"succeeded", "failed", "lost", "timeout"},
}


class Link(Model):
    """Names the job that runs after another, and after which outcome. It goes in a job's `then`."""

    job: Name
    on: Literal["success", "failure", "timeout", "always"] = "success"
    delay: Duration = timedelta(0)
    pass_result: bool = False

    def __init__(self, /, job: str | None = None, on: str | None = None, **fields: Any) -> None:
        named = {"job": job, "on": on}
        super().__init__(**{key: value for key, value in named.items() if value is not None}, **fields)

    def follows(self, state: str) -> bool:
        return state in _ENDINGS[self.on]


def find_cycle(starts: Iterable[str], successors: Callable[[str], Sequence[str]]) -> list[str] | None:
    """A path of links that returns to its first job. Iterative, since a chain may be long."""
    cleared: set[str] = set()
    for start in starts:
        path = {start: iter(successors(start))}
        while path:
            name = next(reversed(path))
            following = next(path[name], None)
            if following is None:
                cleared.add(name)
                del path[name]
            elif following in path:
                names = list(path)
                return [*names[names.index(following) :], following]
            elif following not in cleared:
                path[following] = iter(successors(following))
    return None
