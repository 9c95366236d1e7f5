"""What an HTTP job sends."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from celery_tempus.model.fields import Model
from celery_tempus.model.secrets import is_secret_key

HTTP_TASK = "tempus.http"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~\t]*")
_SECRET_HEADER = re.compile(r"auth(?!or\b)|signature|(^|[-_])key$", re.I)
_OURS = ("host", "content-length", "transfer-encoding", "connection", "upgrade", "idempotency-key")

Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=200)]


def expand_http(data: dict[str, Any]) -> dict[str, Any]:
    """Replace the field `http` of a job or a step by the task and the arguments that it stands for."""
    if "http" not in data:
        return data
    if data.get("task", HTTP_TASK) != HTTP_TASK or data.get("kwargs") or data.get("args"):
        raise ValueError("http: it stands for `task`, `args` and `kwargs`, so give it or them")
    if not isinstance(data["http"], (str, dict)):
        raise ValueError("http: must be a URL, or a mapping with `url`")
    call = {"url": data["http"]} if isinstance(data["http"], str) else data["http"]
    return {
        **{field: value for field, value in data.items() if field != "http"},
        "task": HTTP_TASK,
        "kwargs": call,
    }


def check_absolute(url: str) -> str:
    _check_characters(url)
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must start with http:// or https:// and name a host")
    if "@" in parts.netloc:
        raise ValueError("may hold no user or password; send a header whose value is {env: NAME}")
    return url


def _check_characters(url: str) -> None:
    if not url.isprintable() or " " in url or "\\" in url:
        raise ValueError("may hold no blank, backslash or control character")


def _url_or_path(url: str) -> str:
    _check_characters(url)
    if "://" in url.partition("?")[0]:
        return check_absolute(url)
    if not url.startswith("/"):
        raise ValueError("must start with http:// or https://, or with / under a project's base URL")
    return url


def check_header_value(value: str) -> str:
    if not _HEADER_VALUE.fullmatch(value):
        raise ValueError("a header's value is one line of ASCII")
    return value


class FromEnvironment(Model):
    """A header's value that the worker reads from its environment, so that no secret is stored."""

    env: Variable
    prefix: Annotated[str, AfterValidator(check_header_value)] = ""


def _header_values(headers: Any) -> Any:
    if not isinstance(headers, dict):
        return headers
    checked: dict[Any, Any] = {}
    for name, value in headers.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)) or name.lower() in _OURS:
            raise ValueError(f"the header {name!r:.80} cannot be set")
        if isinstance(value, (dict, FromEnvironment)):
            checked[name] = FromEnvironment.model_validate(value)
        elif is_secret_key(name) or _SECRET_HEADER.search(name):
            raise ValueError(f"{name} is a secret, so name a variable of the workers instead: {{env: NAME}}")
        elif type(value) in (str, int):
            checked[name] = check_header_value(str(value))
        else:
            raise ValueError(f"the value of {name} must be text")
    return checked


Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]


class HttpCall(Model):
    url: Annotated[str, Field(max_length=8000), AfterValidator(_url_or_path)]
    method: Annotated[Method, BeforeValidator(lambda given: str(given).upper())] | None = None
    headers: Annotated[dict[str, str | FromEnvironment], BeforeValidator(_header_values)] = Field(
        default={}, max_length=100
    )
    body: Any = None
    # Set when a project's job is saved, so that its rules follow the call wherever it is replayed.
    project: str | None = None

    @property
    def variables(self) -> list[str]:
        return [value.env for value in self.headers.values() if isinstance(value, FromEnvironment)]
