"""Lays a run's result out for reading."""

from __future__ import annotations

import json
import re
from typing import Any

from celery_tempus.model.http_call import HTTP_TASK

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\[\s*\]|\{\s*\}|[][{},:]|[^][{},:"\s]+')
_DEEPEST = 20


def readable_result(task: str, result: Any) -> str:
    """Return a result as indented JSON. Lines of text stay lines, and an HTTP reply has its body last."""
    if _is_reply(task, result):
        about = (f"{name}: {json.dumps(value)}" for name, value in result.items() if name != "body")
        text = "\n".join([*about, "", _indented(result["body"]) or result["body"]]).rstrip()
    elif isinstance(result, str) and (indented := _indented(result)):
        text = indented
    elif isinstance(result, str) and "\n" in result:
        text = result
    else:
        text = json.dumps(result, indent=2, ensure_ascii=False)
    return _encodable(text)


def brief_result(task: str, result: Any) -> str:
    """Return a result for a table's cell, which will cut it."""
    if _is_reply(task, result):
        return _encodable(f"{result.get('status')} {result['body']}")
    return _encodable(json.dumps(result, ensure_ascii=False))


def _is_reply(task: str, result: Any) -> bool:
    return task == HTTP_TASK and isinstance(result, dict) and isinstance(result.get("body"), str)


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()  # half of a surrogate pair has no UTF-8


def _indented(text: str) -> str | None:
    """Indent the text of a JSON object or list. Only blanks change: `json.dumps` would round its numbers."""
    try:
        if not isinstance(json.loads(text), (dict, list)):
            return None
    except (ValueError, RecursionError):
        return None
    pieces, depth = [], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        new_line = "\n" + "  " * min(depth, _DEEPEST)
        if token in ("{", "[", ","):
            pieces += [token, new_line]
        elif token in ("}", "]"):
            pieces += [new_line, token]
        else:
            pieces.append(": " if token == ":" else token)
    return "".join(pieces)
