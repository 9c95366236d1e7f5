"""A transaction that the caller has open in its framework, and that the store's calls take part in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from celery_tempus.db.transaction import Tx

T = TypeVar("T")

_is_apart: ContextVar[bool] = ContextVar("celery_tempus.is_apart", default=False)


@contextmanager
def apart() -> Iterator[None]:
    """Keep the store's calls in this block out of the caller's transaction, and of its rollback."""
    token = _is_apart.set(True)
    try:
        yield
    finally:
        _is_apart.reset(token)


def is_apart() -> bool:
    return _is_apart.get()


class OuterTransaction:
    """What `Store.outer` is where no framework has transactions. db/django/ has the subclasses."""

    @property
    def is_open(self) -> bool:
        """Whether what this thread writes now takes effect only when its caller commits."""
        return False

    def run(self, function: Callable[[Tx], T], is_write: bool) -> T:
        """Call a store function as a part of the open transaction."""
        raise NotImplementedError

    def on_commit(self, callback: Callable[[], None]) -> None:
        """Call back once the open transaction has committed, or now if there is none."""
        callback()
