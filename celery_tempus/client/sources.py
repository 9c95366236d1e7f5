"""A source of jobs, such as the app's code or a file, and how its declarations reach the store."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from celery_tempus.client.context import Context
from celery_tempus.client.signatures import check_arguments
from celery_tempus.errors import InvalidInput
from celery_tempus.model.job import BEAT_SCHEDULE, Declaration, Job, as_job, refusal
from celery_tempus.model.report import JobChange
from celery_tempus.model.text import as_name
from celery_tempus.store import definitions
from celery_tempus.store.tx import chunks


class Source:
    def __init__(self, context: Context, name: str) -> None:
        self.name = name
        self.names: dict[str, str] = {}  # each with its origin; a refused job is still declared
        self._context = context
        self._zone = context.zone
        self._accepted: dict[str, tuple[Job, definitions.Encoded]] = {}
        self._refused: list[JobChange] = []

    def add(self, value: Job | Mapping[str, Any], origin: str, *, in_code: bool = False) -> None:
        name = value.name if isinstance(value, Job) else isinstance(value, Mapping) and value.get("name")
        try:
            if isinstance(name, str) and name in self.names:
                self._accepted.pop(name, None)
                places = " and ".join(dict.fromkeys((self.names[name], origin)))
                raise refusal(name, ValueError(f"it is declared twice, in {places}"))
            job = as_job(value)
            # An entry's task may add arguments in its own `apply_async`.
            if origin != BEAT_SCHEDULE:
                check_arguments(self._context.app, job)
            declaration = Declaration(job, as_name(origin), in_code)
            self._accepted[job.name] = job, definitions.encode_declared(declaration, self.name, self._zone)
            self.names[job.name] = origin
        except InvalidInput as error:
            self.refuse(str(name or ""), origin, error)

    def refuse(self, name: str, origin: str, error: InvalidInput) -> None:
        if name:
            self.names.setdefault(name, origin)
        self._refused.append(JobChange(name, "refused", error=str(error)))

    def digests(self) -> dict[str, str | None]:
        accepted = {name: encoded.columns["declared_digest"] for name, (_, encoded) in self._accepted.items()}
        return {**dict.fromkeys(self.names), **accepted}

    def apply(
        self, dry_run: bool = False, respected: Collection[str] = ()
    ) -> tuple[list[JobChange], list[str]]:
        """Merge the declarations. Returns what changed, and the source's stored jobs that it has dropped.

        A job that was last declared with one of the `respected` digests is left as it is.
        """
        store = self._context.store
        stored = store.read(definitions.digests, self.name)
        changes = list(self._refused)
        differing = []
        for name, (job, encoded) in self._accepted.items():
            if stored.get(name) == encoded.columns["declared_digest"] or stored.get(name) in respected:
                changes.append(JobChange(name, "unchanged"))
            else:
                differing.append((job, encoded))
        for chunk in chunks(differing, 500):
            changes += (store.read if dry_run else store.write)(
                definitions.declare, chunk, self._zone, dry_run
            )
        return changes, sorted(stored.keys() - self.names.keys())
