"""A jobs file: a list of jobs, bare or under `jobs`, in YAML, JSON or TOML."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any, Literal

from celery_tempus.errors import InvalidInput
from celery_tempus.model import codec
from celery_tempus.model.fields import did_you_mean
from celery_tempus.model.job import Refused, as_job, name_in, refusal
from celery_tempus.sources.files import strict_yaml

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Format = Literal["yaml", "json", "toml"]

MAX_BYTES = 16 * 1024 * 1024
_FORMATS: dict[str, Format] = {".yaml": "yaml", ".yml": "yaml", ".json": "json", ".toml": "toml"}
_MAY_BE_EMPTY = ("args", "kwargs", "options", "description")
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"it is nested more than {codec.MAX_DEPTH} levels deep"
# The time and memory that tomllib takes for a dotted key grow with the square of its parts.
_DEEP_TOML_KEY = re.compile(
    r"""(?:^|[\[{,])[ \t]*(?:(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*\.[ \t]*)"""
    f"{{{codec.MAX_DEPTH}}}",
    re.MULTILINE,
)


def format_of(path: str | Path) -> Format | None:
    return _FORMATS.get(Path(path).suffix.lower())


def source_name(path: str | Path) -> str:
    """Name a file as a source: alike in every clone of a repository, and different for any two files."""
    path = Path(os.path.abspath(path))
    root = next((folder for folder in path.parents if (folder / ".git").exists()), None)
    if root and shutil.which("git"):
        command = ["git", "-C", str(root), "config", "--get", "remote.origin.url"]
        origin = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
        if origin:
            # Its owner and name, which SSH and HTTPS spell alike, and never a token from before the host.
            repository = "/".join(re.split("[/:@]", origin.rstrip("/").removesuffix(".git"))[-2:])
            return f"{repository}:{path.relative_to(root).as_posix()}"
    return str(path)


def read(path: str | Path) -> list[Any]:
    """Read a file's jobs as data, not yet validated. Raises InvalidInput if the whole file is unreadable."""
    return parse(*content_of(path), str(path))


def content_of(path: str | Path) -> tuple[bytes, Format]:
    format = format_of(path)
    if format is None:
        raise InvalidInput(f"{path}: a jobs file's name ends in {', '.join(_FORMATS)}.")
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1), format
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None


def parse(content: bytes, format: Format, name: str) -> list[Any]:
    """Parse a file's content into jobs as data. An entry that is already known to be bad is a `Refused`."""
    if len(content) > MAX_BYTES:
        raise InvalidInput(f"{name} is larger than the limit of 16 MiB. Split it into several files.")
    try:
        jobs = _listed(load(content.decode("utf-8-sig"), format))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{name}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    except ValueError as error:
        raise InvalidInput(f"{name}: {error}") from None
    jobs = [_unambiguous(job) for job in jobs] if format == "yaml" else jobs
    return [
        job if name_in(job) else _refused_with_position(job, f"{name}, entry {n}")
        for n, job in enumerate(jobs, 1)
    ]


def _refused_with_position(nameless: Any, position: str) -> Any:
    try:
        return as_job(nameless)
    except InvalidInput as error:
        return Refused("", InvalidInput(f"{position}: {error}"))


def load(text: str, format: Format) -> Any:
    """Parse text in one of the formats. Raises ValueError."""
    if format == "yaml":
        return strict_yaml.load(text)
    if format == "toml" and _DEEP_TOML_KEY.search(text):
        raise ValueError(_TOO_DEEP)
    try:
        data = (
            tomllib.loads(text)
            if format == "toml"
            else json.loads((text.strip() and text) or "[]", object_pairs_hook=_unique)
        )
    except json.JSONDecodeError as error:
        is_lenient = text[error.pos :].startswith(("]", "}", "/", "#"))
        hint = "; JSON allows no comment, and no comma before ] or }" if is_lenient else ""
        raise ValueError(
            f"line {error.lineno}: {error.msg}{strict_yaml.pasting_hint(text, error.lineno) or hint}"
        ) from None
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        raise ValueError(f"{error}{strict_yaml.pasting_hint(text, int(line[1])) if line else ''}") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if codec.is_too_deep(data):
        raise ValueError(_TOO_DEEP)
    return data


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        where = f" in {mapping['name']!r}" if "name" in mapping else ""
        raise ValueError(f"{Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is given twice{where}")
    return mapping


def _listed(data: Any) -> list[Any]:
    if isinstance(data, dict):
        for key in data:
            if key not in ("jobs", "$schema") and not str(key).startswith("x-"):
                hint = (
                    did_you_mean(str(key), ["jobs"])
                    or "; a jobs file is a list of jobs, bare or under `jobs`"
                )
                raise ValueError(f"unknown key {key!r}{hint}")
        data = data.get("jobs")
    if not isinstance(data, list | strict_yaml.Empty | None):
        raise ValueError("the jobs must be a list, each with its `name`")
    return data if isinstance(data, list) else []


def _unambiguous(job: Any) -> Any:
    if not isinstance(job, dict):
        return None if isinstance(job, strict_yaml.Empty) else job
    fields = {}
    for field, value in job.items():
        try:
            if isinstance(value, strict_yaml.Empty) and field not in _MAY_BE_EMPTY:
                raise ValueError(f"on line {value.line}, it has no value: give one, or remove the line")
            fields.update(strict_yaml.plain({field: value}, is_free_form=False))
        except ValueError as error:
            name = name_in(job) or ""
            return Refused(name, refusal(name or None, ValueError(f"{field}: {error}")))
    return fields


def _escaped(text: str) -> str:
    """Escape the characters that the writers leave raw, though a terminal obeys them or UTF-8 lacks them."""
    return re.sub("[\x7f-\x9f\ud800-\udfff]", lambda found: f"\\u{ord(found[0]):04x}", text)


def dump(jobs: list[Any], format: Format) -> str:
    if format == "json":
        return _escaped(json.dumps(jobs, indent=2, ensure_ascii=False) + "\n")
    if _SURROGATE.search(json.dumps(jobs, ensure_ascii=False)):
        raise InvalidInput("A job's arguments hold half of a surrogate pair. Export as JSON.")
    if format == "yaml":
        return strict_yaml.dump({"jobs": jobs})
    import tomli_w

    try:
        return _escaped(tomli_w.dumps({"jobs": jobs}))
    except TypeError:
        raise InvalidInput(
            "TOML has no null, which a job's arguments hold. Export as YAML or JSON."
        ) from None
