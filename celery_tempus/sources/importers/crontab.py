"""A crontab's lines as jobs of one task, which receives each command."""

from __future__ import annotations

import re
from itertools import takewhile
from typing import Any

import tzlocal

from celery_tempus.model.arguments import argument_error
from celery_tempus.model.text import digest, storable
from celery_tempus.sources.importers import crontab_file
from celery_tempus.sources.importers.crontab_file import Entry, Line
from celery_tempus.sources.importers.import_batch import ImportBatch

_NO_MAIL = "no mail is sent, and a failure is a dead letter"
_FOR_CRON_ITSELF = {
    "MAILTO": _NO_MAIL,
    "MAILFROM": _NO_MAIL,
    "RANDOM_DELAY": "give the jobs a jitter instead",
}
_PREPARATIONS = ("cd", "test", "[", "sleep", "source", ".", "export", "command")
_PLAIN_WORD = re.compile(r"[\w./~$][\w./~$-]*")


class CrontabImport:
    def __init__(
        self, batch: ImportBatch, task: str, zone: str | None, has_user: bool | None, prefix: str
    ) -> None:
        self._batch = batch
        self._task = task
        self._known_task = batch.app.tasks.get(task)
        self._zone = zone
        self._has_user = has_user
        self._prefix = prefix
        self._names: set[str] = set()
        self._notices: set[str] = set()

    def gather(self, content: bytes, file_name: str) -> None:
        for line in crontab_file.lines(content, file_name):
            with self._batch.refusing(f"line {line.number}"):
                self._add(line, crontab_file.entry(line.text, self._has_user))
        self._batch.notices += sorted(self._notices)

    def _add(self, line: Line, entry: Entry) -> None:
        kwargs, note = self._kwargs(line, entry)
        if "n" in entry.options:
            self._notices.add(f"The option -n is not carried over: {_NO_MAIL}.")
        if "q" in entry.options:
            self._notices.add("The option -q is not carried over: every run leaves a row.")
        fields = {
            "name": self._name(entry),
            "task": self._task,
            "schedule": entry.schedule,
            "timezone": line.variables.get("CRON_TZ") or self._zone or self._machine_zone(),
            "args": [entry.command],
            "kwargs": kwargs or None,
            "description": storable(line.comment) or None,
        }
        self._batch.add(fields, note)

    def _machine_zone(self) -> str:
        zone = tzlocal.get_localzone_name() or "UTC"
        self._notices.add(
            f"Times are read in {zone}, this machine's zone. If cron used another, give --timezone."
        )
        return zone

    def _kwargs(self, line: Line, entry: Entry) -> tuple[dict[str, Any], str | None]:
        env = {name: value for name, value in line.variables.items() if name != "CRON_TZ"}
        for name, why in _FOR_CRON_ITSELF.items():
            if env.pop(name, None):
                self._notices.add(f"{name} is not carried over: {why}.")
        if "TZ" in env and "CRON_TZ" not in line.variables:
            self._notices.add("TZ is passed to the commands. As in cron, only CRON_TZ moves their times.")
        given = {"env": env, "stdin": entry.stdin, "user": entry.user}
        kwargs: dict[str, Any] = {name: value for name, value in given.items() if value}
        if self._known_task is None:
            self._notices.update(
                f"The task {self._task} is not known here. Check that it takes the keyword {name}."
                for name in kwargs
            )
        elif env and argument_error(self._known_task, [entry.command], kwargs):
            del kwargs["env"]
            return kwargs, f"(without {', '.join(env)}: the task takes no keyword env)"
        return kwargs, None

    def _name(self, entry: Entry) -> str:
        """Name a job after its command, so that the name survives an edit of the times and of other lines."""
        identity = repr((entry.user, entry.command, entry.stdin))
        name = f"{self._prefix}{_readable(entry.command)}-{digest(identity)[:6]}"
        if name in self._names:
            name = repeated = f"{name}-{digest(entry.schedule.expr)[:4]}"
            copies = 1
            while name in self._names:
                copies += 1
                name = f"{repeated}-{copies}"
        self._names.add(name)
        return name


def _readable(command: str) -> str:
    """The program and its first plain words. Options and URLs, which may hold a password, are left out."""
    for step in re.split(r"&&|\|\||;", command):
        words = [word.strip("\"'(){}") for word in step.split() if not re.match(r"\w+=", word)]
        words = [word for word in words if word]
        plain = list(takewhile(_PLAIN_WORD.fullmatch, words))[:3]
        if plain and plain[0] not in _PREPARATIONS:
            stems = (re.sub(r"\.\w+$", "", word.rstrip("/").rpartition("/")[2]) for word in plain)
            return re.sub(r"[^\w]+", "-", "-".join(stems).lower())[:60].strip("-") or "command"
    return "command"
