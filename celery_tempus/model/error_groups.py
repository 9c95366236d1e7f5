"""What dead letters are grouped by: an error's type, and the place in the code that raised it."""

from __future__ import annotations

import re
from pathlib import PureWindowsPath

from celery_tempus.model.text import MAX_NAME

# An HTTP status counts as a part of the type, and so does the step that a workflow's error names.
_TYPE = re.compile(r"(Step .+? (failed|timed out|was lost|did not report): )?(HttpError: \d{3}|[^:\n]*)")
_FRAME = re.compile(r'^[ |]+File "([^"\n]+)", line (\d+), in (.+)$', re.MULTILINE)
_OUR_FOLDER = re.compile(r"[/\\]celery_tempus[/\\](api|broker|celery_hooks|http_jobs|testing|worker)[/\\]")
_LIBRARY_FOLDER = re.compile(r"(site|dist)-packages|[/\\]lib(64)?[/\\]python3\.\d+|^<")


def error_type(error: str | None) -> str:
    """Return an error without its message, such as `KeyError`."""
    match = _TYPE.match(error or "")
    assert match
    return match[0][:MAX_NAME].strip()


def error_place(traceback: str | None) -> str | None:
    """Return the last line of the app's own code in a traceback, such as `tasks.py:12 in charge`.

    A library's line would put every caller of that library in one group. The folder is left out, since it
    may change with each deploy.
    """
    # Of a chain of exceptions, the last is the one that ended the attempt.
    last = (traceback or "").rpartition("\nTraceback (most recent call last):")[2]
    frames = [frame for frame in _FRAME.findall(last) if not _OUR_FOLDER.search(frame[0])]
    if not frames:
        return None
    own = [frame for frame in frames if not _LIBRARY_FOLDER.search(frame[0])]
    # In an app that is itself installed as a package, the first frame is the task's.
    path, line, function = own[-1] if own else frames[0]
    return f"{PureWindowsPath(path).name}:{line} in {function}"[:MAX_NAME].strip()  # it knows both slashes
