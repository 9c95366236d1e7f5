"""YAML without its traps: `on` and `08:30` are text, a key is given once, and aliases cannot explode."""

from __future__ import annotations

import re
from typing import Any

import yaml

from celery_tempus.model.codec import MAX_DEPTH

MAX_VALUES = 2_000_000
MAX_CHARACTERS = 64 * 1024 * 1024
_CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019\u201a\xab\xbb"
_TAG = "tag:yaml.org,2002:"
_PLAIN_SCALARS = {
    _TAG + "null": r"~|null|Null|NULL",
    _TAG + "bool": r"true|True|TRUE|false|False|FALSE",
    _TAG + "int": r"[-+]?(0|[1-9][0-9_]*)",
    _TAG + "float": r"[-+]?((0|[1-9][0-9_]*)\.[0-9]*|\.[0-9]+)([eE][-+][0-9]+)?",
    _TAG + "merge": r"<<",
    # YAML's versions disagree about these, and so do people.
    "!ambiguous": r"(?i:yes|no|on|off|[-+]?(0[0-9][0-9_.]*|0[xob][0-9a-f_]+"
    r"|[0-9]+\.?[0-9]*e[-+]?[0-9]+|\.inf|\.nan))",
    "!empty": "",
    # As a word processor writes quotes. The second form is the start of a text that a comma has split.
    "!curly": f"(?s:[{_CURLY_QUOTES}](.*[{_CURLY_QUOTES}]|[^{_CURLY_QUOTES}]*))",
}


class Ambiguous(str):
    """Text that its author may have meant as a truth value or a number."""

    line: int


class Empty(Ambiguous):
    """No value after a key, as when a template's variable was not set."""


class Curly(Ambiguous):
    """Text in curly quotes, which YAML takes for part of it."""


_DOUBTS = {"!ambiguous": Ambiguous, "!empty": Empty, "!curly": Curly}


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    yaml_implicit_resolvers: Any = {}  # noqa: RUF012

    def construct_ambiguous(self, node: Any) -> Ambiguous:
        text = _DOUBTS[node.tag](node.value)
        text.line = node.start_mark.line + 1
        return text

    def flatten_mapping(self, node: Any) -> None:
        if not hasattr(node, "is_checked"):
            node.is_checked, seen = True, set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
                    if key.value in seen:
                        raise yaml.MarkedYAMLError(
                            problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                        )
                    seen.add(key.value)
                    key.tag = key.tag if key.tag == "!curly" else _TAG + "str"
        super().flatten_mapping(node)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True


for _tag in _DOUBTS:
    _Loader.add_constructor(_tag, _Loader.construct_ambiguous)
for _tag, _pattern in _PLAIN_SCALARS.items():
    for _user in (_Loader, _Dumper):
        _user.add_implicit_resolver(_tag, re.compile(rf"(?:{_pattern})\Z"), None)


def dump(data: Any) -> str:
    return str(yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110))


def load(text: str) -> Any:
    """Parse YAML. Raises ValueError, with the line."""
    try:
        _check_size(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line + 1 if error.problem_mark else 1
        line = "".join(text.split("\n")[number - 1 : number])
        hint = (
            "; put quotes around a value that starts with * or @"
            if re.search(r"(^|[-:,\[{]) *[*@]", line)
            else ""
        )
        hint = pasting_hint(text, number) or hint
        hint = "; indent with spaces, not tabs" if line.lstrip(" ").startswith("\t") else hint
        what = ", ".join(part for part in (error.context, error.problem) if part)
        raise ValueError(f"line {number}: {what}{hint}") from None
    except yaml.YAMLError as error:
        raise ValueError(str(error).splitlines()[0]) from None


def pasting_hint(text: str, number: int) -> str:
    """What a line of any format that fails to parse may have brought along from a document or a chat."""
    lines = text.split("\n")
    line = "".join(lines[number - 1 : number])
    if line.startswith("```"):
        return "; remove the lines that start with ```"
    if re.search(f"[{_CURLY_QUOTES}]", line):
        return '; the line has curly quotes: type " in their place'
    for earlier in (number, number - 1):  # YAML notices a line later
        if "\xa0" in "".join(lines[earlier - 1 : earlier]):
            return f"; line {earlier} has a no-break space: type a plain one"
    return ""


def _check_size(text: str) -> None:
    """Measures the document as it will be once its aliases are expanded, before anything is built."""
    values = characters = 0
    anchored: dict[str, tuple[int, int, int]] = {}  # values, characters, height
    opened: list[list[Any]] = []
    for event in yaml.parse(text, _Loader):
        problem, height = None, 0
        if isinstance(event, yaml.ScalarEvent):
            values, characters = values + 1, characters + len(event.value)
            if event.anchor:
                anchored[event.anchor] = (1, len(event.value), 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append([event.anchor, values, characters, 0])
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before, tallest = opened.pop()
            height = tallest + 1
            if anchor:
                anchored[anchor] = (values - values_before, characters - characters_before, height)
        elif isinstance(event, yaml.AliasEvent) and event.anchor in anchored:
            more_values, more_characters, height = anchored[event.anchor]
            values, characters = values + more_values, characters + more_characters
        elif isinstance(event, yaml.AliasEvent):
            problem = f"the alias *{event.anchor} names no anchor that ends before it"
        if getattr(event, "tag", None) not in (None, "!", _TAG + "str"):
            problem = "tags other than !!str are not read; put quotes around a value that starts with !"
        if opened and height > opened[-1][3]:
            opened[-1][3] = height
        if len(opened) + height > MAX_DEPTH:
            problem = f"it is nested more than {MAX_DEPTH} levels deep"
        elif values > MAX_VALUES or characters > MAX_CHARACTERS:
            problem = f"with its aliases expanded it is past the limit of {MAX_VALUES:,} values or 64 MiB"
        if problem:
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


def plain(value: Any, is_free_form: bool) -> Any:
    """Turn `Ambiguous` text such as `no` into plain text, or refuse it where no field's type can decide."""
    if isinstance(value, Empty):
        return None
    if isinstance(value, Curly):
        raise ValueError(f'on line {value.line}, the quotes are curly ones: type " in their place')
    if isinstance(value, Ambiguous):
        if is_free_form:
            advice = "write true or false" if value.isalpha() else "write the number in plain digits"
            raise ValueError(f"on line {value.line}, {value} is ambiguous: put it in quotes, or {advice}")
        return str(value)
    if isinstance(value, dict):
        return {
            plain(key, False): plain(item, is_free_form or key in ("args", "kwargs", "options", "body"))
            for key, item in value.items()
        }
    return [plain(item, is_free_form) for item in value] if isinstance(value, list) else value
