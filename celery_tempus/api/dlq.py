"""`tempus.dlq`: the runs that used up their attempts and that nobody has dealt with."""

from __future__ import annotations

import builtins
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from celery_tempus.api import sessions
from celery_tempus.api.handle import Handle
from celery_tempus.api.runs import read_newest
from celery_tempus.context import Context
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.dead_letters import dead_letters
from celery_tempus.engine.workflows import resuming
from celery_tempus.errors import InvalidInput
from celery_tempus.model.arguments import argument_error
from celery_tempus.model.run import Run
from celery_tempus.model.text import is_name
from celery_tempus.queries import dead_letter_search

logger = logging.getLogger("celery_tempus")

T = TypeVar("T")
_OMITTED: Any = object()
_PER_TRANSACTION = 200


class Handled(list[T]):
    """A list of what was replayed or discarded. `refused` maps each other id to the reason."""

    def __init__(self) -> None:
        super().__init__()
        self.refused: dict[str, str] = {}
        self.warnings: dict[str, str] = {}  # by the id of a dead letter, what its replay will not do

    def __repr__(self) -> str:
        return super().__repr__() + "".join(
            f"\n{text}" for text in (*self.refused.values(), *self.warnings.values())
        )


class Replay(Handle):
    """The new run of a dead letter, whose id is `parent_id`."""

    def __init__(self, context: Context, run_id: str, dead_letter: str) -> None:
        super().__init__(context, run_id)
        self.parent_id = dead_letter


class DeadLetters:
    """Lists, replays and discards dead letters."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def list(
        self, job: str | None = None, limit: int | None = 100, *, after: Run | str | None = None
    ) -> builtins.list[Run]:
        """List dead letters, newest first. For the next page, pass the last of this one as `after`."""
        wanted = dead_letter_search.Filter(job=job)

        def page(tx: Tx, before: int | None, size: int) -> tuple[Sequence[Row], int | None]:
            rows = dead_letter_search.page(tx, wanted, before, size)
            return rows, rows[-1].seq if len(rows) == size else None

        return read_newest(self._context.store, page, job, limit, after)

    def replay(
        self,
        ids: Iterable[str] | None = _OMITTED,
        job: str | None = _OMITTED,
        *,
        all: bool = _OMITTED,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        session: Any = None,
    ) -> Handled[Replay]:
        """Make a new run of each chosen dead letter, oldest first.

        Choose them by `ids`, by `job` or with `all=True`. No argument at all also means all.

        `args` and `kwargs` replace the dead letter's own. A workflow is resumed where it failed, and they
        replace the arguments of its failed step.
        """
        if isinstance(args, (str, bytes, Mapping)) or not isinstance(args, Iterable | None):
            raise InvalidInput(f"args must be a list, not {type(args).__name__}.")
        if kwargs is not None and not (
            isinstance(kwargs, Mapping) and builtins.all(isinstance(name, str) for name in kwargs)
        ):
            raise InvalidInput("kwargs must be a mapping whose keys are text.")
        corrections = {
            **({} if args is None else {"args": [*args]}),
            **({} if kwargs is None else {"kwargs": dict(kwargs)}),
        }
        chosen = self._choose(ids, job, all, session)
        store = self._context.store_for_new_runs() if chosen else self._context.store
        for step in self._steps(chosen, session) if corrections else ():
            for run in sessions.read(store, session, resuming.runs_to_correct, step):
                call: dict[str, Any] = {"args": run.args, "kwargs": run.kwargs, **corrections}
                if problem := argument_error(
                    self._context.app.tasks.get(run.task), call["args"], call["kwargs"]
                ):
                    raise InvalidInput(f"Nothing was replayed: {problem}")
        replays = self._handle(
            self._steps(chosen, session, added=len(str(corrections))),
            lambda chunk: sessions.write(store, session, dead_letters.replay, chunk, corrections),
            lambda dead_letter, run_id: Replay(self._context, run_id, dead_letter),
        )
        for step in self._steps([replay.parent_id for replay in replays], session):
            replays.warnings.update(sessions.read(store, session, dead_letters.caveats, step))
        for dead_letter, warning in replays.warnings.items():
            logger.warning("Run %s is replayed. %s", dead_letter, warning)
        return replays

    def discard(
        self,
        ids: Iterable[str] | None = _OMITTED,
        job: str | None = _OMITTED,
        *,
        all: bool = _OMITTED,
        session: Any = None,
    ) -> Handled[str]:
        """Give up the dead letters, which are chosen as for `replay`. Their runs stay in the history."""
        return self._handle(
            self._steps(self._choose(ids, job, all, session), session),
            lambda chunk: sessions.write(self._context.store, session, dead_letters.discard, chunk),
            lambda dead_letter, _: dead_letter,
        )

    def _choose(self, ids: Any, job: Any, all: Any, session: Any) -> builtins.list[str]:
        """Return the chosen ids. No argument means all of them, but one that is None or False must not."""
        has_ids, has_job = ids not in (None, _OMITTED), job not in (None, _OMITTED)
        everything = all is not _OMITTED and bool(all)
        if has_ids + has_job + everything > 1:
            raise InvalidInput("Give ids, a job or all=True, but only one of them.")
        if has_job and not isinstance(job, str):
            raise InvalidInput(f"job must be a job's name, not {type(job).__name__}.")
        if has_ids and not isinstance(ids, Iterable):
            raise InvalidInput(f"ids must be a list of run ids, not {type(ids).__name__}.")
        if has_ids:
            return [*dict.fromkeys(map(str, [ids] if isinstance(ids, str) else ids))]
        if not (has_job or everything) and (ids, job, all) != (_OMITTED,) * 3:
            raise InvalidInput("Neither ids nor a job is given. To take every dead letter, say all=True.")
        if has_job and not is_name(job):
            return []
        wanted = dead_letter_search.Filter(job=job if has_job else None)
        return [*sessions.read(self._context.store, session, dead_letter_search.choose, wanted).values()]

    def _steps(self, chosen: Sequence[str], session: Any, added: int = 0) -> Iterable[Sequence[str]]:
        """Split the ids into batches that each fit one short transaction."""
        store = self._context.store
        sizes = sessions.read(store, session, dead_letters.sizes, chosen)
        return sessions.steps(
            store, session, chosen, _PER_TRANSACTION, lambda run_id: sizes.get(run_id, 0) + added
        )

    def _handle(
        self,
        steps: Iterable[Sequence[str]],
        write: Callable[[Sequence[str]], dead_letters.Verdicts],
        present: Callable[[str, str], T],
    ) -> Handled[T]:
        handled: Handled[T] = Handled()
        for chunk in steps:
            done, refused = write(chunk)
            handled += [present(*pair) for pair in done.items()]
            handled.refused.update(refused)
        return handled
