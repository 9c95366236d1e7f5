"""What the pages and the API share: who is asking, and how our errors become statuses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from celery_tempus.admin import Admin, identities
from celery_tempus.admin.wording import ENGLISH, Wording
from celery_tempus.db.transaction import Tx
from celery_tempus.errors import (
    Conflict,
    Forbidden,
    InvalidInput,
    NotFound,
    StoreError,
    StoreInDoubt,
    TempusError,
)
from celery_tempus.flower import hooks
from celery_tempus.flower.executor import DatabaseExecutor
from celery_tempus.model.access import Access
from celery_tempus.outage_log import Outage

T = TypeVar("T")

_READ_TIMEOUT = 10
_STATUSES = {InvalidInput: 422, NotFound: 404, Forbidden: 403, Conflict: 409}
_outage = Outage("The database", "The Tempus tab cannot answer until it is back.")


class UnknownKey(TempusError):
    """The request's API key is not one that works."""


def status_of(error: BaseException) -> int:
    """Return the HTTP status for one of our errors."""
    if isinstance(error, StoreError):
        return 503
    return 401 if isinstance(error, UnknownKey) else _STATUSES.get(type(error), 500)


class Handler(hooks.FlowerHandler):
    """The base of the pages' handler and the API's."""

    access: Access | None = None

    def set_default_headers(self) -> None:
        """Set strict headers in place of Flower's, which can allow every origin."""
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Cache-Control", "no-store")
        self.set_header(
            "Content-Security-Policy",
            "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
            "frame-ancestors 'self'",
        )

    def decode_argument(self, value: bytes, name: str | None = None) -> str:
        """Decode leniently, so that a path which is not UTF-8 is a 404 like any other unknown one."""
        return value.decode(errors="replace")

    def compute_etag(self) -> None:
        return None

    @property
    def executor(self) -> DatabaseExecutor:
        return DatabaseExecutor.of(self.application)

    async def with_admin(
        self, work: Callable[[Admin], T], key: str | None = None, wording: Wording = ENGLISH
    ) -> T:
        """Call `work` on a database thread, with the `Admin` of whoever asks.

        Without a key, the handler must have checked Flower's login.
        """
        person = None if key is not None else hooks.signed_in_user(self)
        context, is_read_only = self.executor.context, hooks.is_read_only(self)

        def identify(tx: Tx) -> Access | None:
            if key is not None:
                return identities.of_key(tx, key)
            return identities.of_person(tx, person) if person is not None else identities.of_anyone(tx)

        def identify_and_work() -> T:
            access = context.store.read(identify)
            if access is None:
                raise UnknownKey("The API key is not known. It may have been rotated or revoked.")
            if is_read_only:
                access = replace(access, why_read_only="Flower was started with --read_only.")
            self.access = access
            return work(Admin(context, access, wording))

        try:
            # A change is awaited to its end: after a timeout nobody would know whether it was made.
            result = await self.executor.run(
                identify_and_work, _READ_TIMEOUT if self.request.method == "GET" else None
            )
        except StoreError as error:
            _outage.report(error)
            if self.access and self.access.everywhere and self.access.actor:
                raise
            doubt = " The change may have been made." if isinstance(error, StoreInDoubt) else ""
            raise type(error)(f"The store is not available.{doubt} Flower's log has the cause.") from None
        _outage.end()
        return result

    def message_of(self, error: BaseException) -> str:
        return self.access.reworded(str(error)) if self.access else str(error)

    def log_exception(self, kind: Any, error: Any, traceback: Any) -> None:
        if not isinstance(error, TempusError):
            super().log_exception(kind, error, traceback)
