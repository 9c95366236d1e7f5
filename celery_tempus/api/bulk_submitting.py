"""`tempus.submit_many`: any number of runs in one transaction, in bounded memory."""

from __future__ import annotations

import hashlib
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, overload

from celery.canvas import Signature

from celery_tempus.api import sessions, submitting
from celery_tempus.api.handle import Handle
from celery_tempus.api.similar_items import SimilarItems
from celery_tempus.context import Context
from celery_tempus.db.pacing import MOST_BYTES, paced_chunks
from celery_tempus.engine.runs import one_shots
from celery_tempus.engine.runs.one_shots import OneShot, Submission
from celery_tempus.errors import InvalidInput
from celery_tempus.model.call import Call
from celery_tempus.model.fields import did_you_mean
from celery_tempus.model.text import as_uuid, quantity

_PER_STEP = 1000
_FIELDS = ("signature", "at", "after", "key", "max_wait")


def submit_many(context: Context, items: Iterable[Any], session: Any) -> Handles:
    """Check every item, and then store them all. See `Tempus.submit_many`."""
    if isinstance(items, (Mapping, str)) or not isinstance(items, Iterable):
        raise InvalidInput(
            "submit_many takes a list of signatures, or another iterable. For one, use submit."
        )
    ids, spool, similar = _Ids(), _Spool(), SimilarItems(context)
    # Items with the same cron expression get the same instant, however long the reading takes.
    instant_of = lru_cache(_PER_STEP)(lambda at: submitting.parse_when(context, at, None))
    prepared = (_prepare(similar, ids, item, instant_of) for item in items)
    for step in paced_chunks(None, prepared, _PER_STEP, lambda submission: len(submission.call_json)):
        spool.append(step)
    if ids.count:
        sessions.write(context.store_for_new_runs(), session, one_shots.submit, spool, ids.given.values())
    return Handles(context, ids, range(ids.count))


def _prepare(similar: SimilarItems, ids: _Ids, item: Any, instant_of: Callable[[str], Any]) -> Submission:
    try:
        given = _fields_of(item)
        if isinstance(given.get("at"), str):
            given = {**given, "at": instant_of(given["at"])}
        submission, given_id = similar.prepare(ids.at(ids.count), **given)
        ids.add(given_id)
    except InvalidInput as error:
        cause = str(error).removeprefix("Nothing was submitted: ")
        raise InvalidInput(
            f"Nothing was submitted, because of the item at index {ids.count}: {cause}"
        ) from None
    return submission


def _fields_of(item: Any) -> Mapping[str, Any]:
    if isinstance(item, Signature) or not isinstance(item, Mapping):
        return {"signature": item}
    for name in item:
        if name not in _FIELDS:
            hint = did_you_mean(str(name), _FIELDS) or f"; the fields are {', '.join(_FIELDS)}."
            raise InvalidInput(f"unknown field {name!r}{hint}")
    if "signature" not in item:
        raise InvalidInput("it has no `signature`.")
    return item


class _Ids:
    """The runs' ids. They are worked out from a random seed, so only a signature's own takes memory."""

    def __init__(self) -> None:
        self.count = 0
        self.given: dict[int, str] = {}
        self._seen: set[str] = set()
        self._seed = os.urandom(32)

    def add(self, given_id: str | None) -> None:
        if given_id in self._seen:
            raise InvalidInput(f"an earlier item has the same task id, {given_id}.")
        if given_id:
            self.given[self.count] = given_id
            self._seen.add(given_id)
        self.count += 1

    def at(self, index: int) -> str:
        digest = hashlib.blake2b(b"%b%d" % (self._seed, index), digest_size=16).digest()
        return self.given.get(index) or as_uuid(digest)


class Handles(Sequence[Handle]):
    """A handle for each item, in their order. Each is made when it is asked for."""

    def __init__(self, context: Context, ids: _Ids, indexes: range) -> None:
        self._context, self._ids, self._indexes = context, ids, indexes

    def __repr__(self) -> str:
        return f"<{quantity(len(self), 'handle')}>"

    def __len__(self) -> int:
        return len(self._indexes)

    @overload
    def __getitem__(self, index: int) -> Handle: ...
    @overload
    def __getitem__(self, index: slice) -> Handles: ...
    def __getitem__(self, index: int | slice) -> Handle | Handles:
        if isinstance(index, slice):
            return Handles(self._context, self._ids, self._indexes[index])
        return Handle(self._context, self._ids.at(self._indexes[index]))


class _Spool:
    """Keeps the checked items, on disk once they are many.

    So the caller's iterable, which may be slow or fail, is read once and before anything is locked or
    written, and a transaction that lost a conflict can be run again.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MOST_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)  # a write may be put off until its caller commits
        self._steps = 0

    def append(self, step: Sequence[Submission]) -> None:
        calls: dict[str, Call] = {}  # most items have the same, and it is pickled once
        likes = {id(each.like): each.like for each in step}
        outlines = {name: _outline(like, calls) for name, like in likes.items()}
        pickle.dump([(outlines[id(each.like)], *each[1:]) for each in step], self._file)
        self._steps += 1

    def __iter__(self) -> Iterator[list[Submission]]:
        self._file.seek(0)
        for _ in range(self._steps):
            yield list(map(Submission._make, pickle.load(self._file)))


def _outline(shot: OneShot, known: dict[str, Call]) -> OneShot:
    """Return as much of a call as its row's own columns need.

    The whole is not decoded again in the transaction, which the database would end as idle meanwhile.
    """
    call = shot.call
    options = {"expires": call.options.get("expires")}
    left: dict[str, Any] = {
        "args": [],
        "kwargs": {},
        "options": options,
        "workflow": None if call.workflow is None else {},
    }
    name = repr((call.task, call.queue, call.expires, call.then, left))
    if name not in known:
        known[name] = call.model_copy(update=left)
    return replace(shot, call=known[name], call_json="")
