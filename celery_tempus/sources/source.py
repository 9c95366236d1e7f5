"""A source of jobs, such as the app's code or a file, and how its declarations reach the store."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from celery.utils.imports import import_from_cwd, symbol_by_name

from celery_tempus.context import Context
from celery_tempus.db.pacing import paced_chunks
from celery_tempus.db.store import Store
from celery_tempus.engine.jobs import definitions, jobs
from celery_tempus.engine.limits import declaring
from celery_tempus.errors import InvalidInput
from celery_tempus.model import codec
from celery_tempus.model.arguments import checked
from celery_tempus.model.in_code import CodeEntry
from celery_tempus.model.job import BEAT_SCHEDULE, CODE, Declaration, Job, Refused, as_job, name_in, refusal
from celery_tempus.model.secrets import has_mask, unmasked
from celery_tempus.model.sync_report import JobChange
from celery_tempus.model.text import as_name, describe_error
from celery_tempus.sources.files import job_files

_MASKABLE = ("args", "kwargs", "options", "description", "workflow")


class Source:
    """Collects and validates the jobs of one source. `apply` writes them to the store."""

    def __init__(self, context: Context, name: str) -> None:
        self.name = name
        self.names: dict[str, str] = {}  # each with its origin; a refused job is still declared
        self.unread_origins: set[str] = set()  # origins that may declare jobs whose names could not be read
        self._context = context
        self._zone = context.zone
        self._accepted: dict[str, tuple[Job, definitions.Encoded]] = {}
        self.refusals: list[JobChange] = []

    def with_job_sources(self, job_sources: Iterable[Any], earlier: Source) -> Source:
        """Return a copy that also has what the files and functions of `tempus_jobs` now declare."""
        source = Source(self._context, self.name)
        source.names, source.unread_origins = dict(self.names), set(self.unread_origins)
        source._accepted, source.refusals = dict(self._accepted), list(self.refusals)
        for job_source in job_sources:
            source.add_file_or_function(job_source)
        # Or another replica would take them for dropped.
        for name, origin in earlier.names.items():
            if as_name(origin) in source.unread_origins:
                source.names.setdefault(name, origin)
        return source

    def add(
        self, value: Job | Mapping[str, Any] | Refused, origin: str, *, in_code: CodeEntry | None = None
    ) -> None:
        """Validate a job and accept or refuse it. `origin` is the module or file that declares it."""
        name = name_in(value)
        try:
            if name is not None and name in self.names:
                self._accepted.pop(name, None)
                origins = " and ".join(dict.fromkeys((self.names[name], origin)))
                raise refusal(name, ValueError(f"it is declared twice, in {origins}"))
            job = as_job(value)
            if self.name != CODE:
                job = with_stored_secrets(self._context.store, job)
            # An entry's task may add arguments in its own `apply_async`.
            if origin != BEAT_SCHEDULE:
                job = checked(self._context.app, job)
            declaration = Declaration(job, as_name(origin), bool(in_code), in_code.version if in_code else "")
            self._accepted[job.name] = job, definitions.encode_declared(declaration, self.name, self._zone)
            self.names[job.name] = origin
        except InvalidInput as error:
            self.refuse(str(name or ""), origin, error)

    def refuse(self, name: str, origin: str, error: InvalidInput) -> None:
        if name:
            self.names.setdefault(name, origin)
        else:
            self.unread_origins.add(as_name(origin))
        self.refusals.append(JobChange(name, "refused", error=str(error)))

    def add_file_or_function(self, job_source: Any) -> None:
        """Add the jobs of one item of `tempus_jobs`. If it is unreadable or empty, its stored jobs stay."""
        is_file = isinstance(job_source, os.PathLike) or (
            isinstance(job_source, str) and job_files.format_of(job_source) is not None
        )
        origin = (
            str(job_source)
            if is_file or isinstance(job_source, str)
            else f"{job_source.__module__}:{getattr(job_source, '__name__', '')}"
        )
        try:
            found = (
                job_files.read(job_source)
                if is_file
                else list(symbol_by_name(job_source, imp=import_from_cwd)())
            )
        except Exception as error:
            cause = str(error) if isinstance(error, InvalidInput) else f"{origin}: {describe_error(error)}"
            self.refuse("", origin, InvalidInput(f"Jobs from tempus_jobs stay as they were. {cause}"))
            return
        if not found:
            self.unread_origins.add(as_name(origin))
        for job in found:
            # Beat reads these before it has reached the store, so no mask can be looked up there.
            if isinstance(job, Mapping) and (fields := [key for key in _MASKABLE if has_mask(job.get(key))]):
                name, why = name_in(job), ValueError(f"{fields[0]}: a value is masked; write it out")
                self.refuse(name or "", origin, refusal(name, why))
            else:
                self.add(job, origin)

    @property
    def jobs(self) -> list[Job]:
        return [job for job, _ in self._accepted.values()]

    def digests(self) -> dict[str, str | None]:
        """Return a digest of each declaration by its job's name, or None where it was refused."""
        accepted = {name: encoded.columns["declared_digest"] for name, (_, encoded) in self._accepted.items()}
        return {**dict.fromkeys(self.names), **accepted}

    def apply(
        self,
        dry_run: bool = False,
        respected: Collection[str] = (),
        read: Callable[..., Any] | None = None,
        write: Callable[..., Any] | None = None,
    ) -> tuple[list[JobChange], list[str]]:
        """Merge the declarations. Returns what changed, and the source's stored jobs that it has dropped.

        A job that was last declared with one of the `respected` digests is left as it is.
        `read` and `write` take the place of the store's own, to join a caller's transaction.
        """
        store = self._context.store
        read, write = read or store.read, write or store.write
        stored = read(definitions.digests, self.name)
        changes = list(self.refusals)
        differing = []
        limits = {name: job.limits for name, (job, _) in self._accepted.items()}
        # Beat goes on with the strictest values, and logs the disagreement.
        refused = {} if self.name == CODE else store.read(declaring.refusals, limits, stored)
        for name, (job, encoded) in self._accepted.items():
            if name in refused:
                changes.append(
                    JobChange(name, "refused", error=str(refusal(name, ValueError(refused[name]))))
                )
            elif stored.get(name) == encoded.columns["declared_digest"] or stored.get(name) in respected:
                changes.append(JobChange(name, "unchanged"))
            else:
                differing.append((job, encoded))
        # Beat, which applies the code's declarations, has no need to wait for itself.
        waits_for = None if dry_run or self.name == CODE else store
        for chunk in paced_chunks(waits_for, differing, 500, lambda pair: pair[1].size):
            changes += (read if dry_run else write)(definitions.declare, chunk, self._zone, dry_run)
        return changes, sorted(stored.keys() - self.names.keys() - self._names_from_unread_origins())

    def _names_from_unread_origins(self) -> set[str]:
        if not self.unread_origins:
            return set()
        store, origins = self._context.store, set(self.unread_origins)
        if any(map(job_files.format_of, origins)):
            # A file's path can change with each release, so any file that was not read may be this one.
            unread = set(store.read(definitions.origins, self.name)) - {*map(as_name, self.names.values())}
            origins.update(filter(job_files.format_of, unread))
        return set(store.read(definitions.names_from, self.name, origins))


def with_stored_secrets(store: Store, job: Job) -> Job:
    """Replace the masks in a job that has come back from a page or an export by the stored values."""
    given = {field: value for field in _MASKABLE if has_mask(value := getattr(job, field))}
    if not given:
        return job
    row = store.read(jobs.find, job.name)
    stored = jobs.as_stored_job(row) if row else None
    restored = {
        field: unmasked(value, codec.as_json(getattr(stored, field, None))) for field, value in given.items()
    }
    for field, value in restored.items():
        if has_mask(value):
            raise refusal(
                job.name, ValueError(f"{field}: a masked value stands for no stored one; write it out")
            )
    restored_job: Job = job.model_copy(update=restored)
    return restored_job
