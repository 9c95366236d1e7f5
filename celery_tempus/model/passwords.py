"""Finds passwords and keys inside text.

Each pattern ends with the secret, which is the one group that it captures. Each takes linear time: what it
can give back is bounded, or it cannot fail once the secret has begun.
"""

from __future__ import annotations

import re

STARS = "***"
SECRET_WORDS = (
    r"passw(?:or)?d|passphrase|(?<![a-z])pass\b|pwd|token(?!s)|secret|authorization|credential|cookie"
    r"|(?:api|access|private)[-_ ]?key"
)
SECRET_NAME = rf"(?:{SECRET_WORDS})(?:s|[-_]?key)?"
LOGIN_NAME = r"(?<![a-z])auth(?:entication)?"  # holds a user and a password
# Every pattern here and in `secrets` needs one of these.
_HINTS = ("://", "pass", "pwd", "token", "secret", "auth", "credential", "cookie", "key", "sig", "bearer")
_HINTS_IN_COMMANDS = ("-u", "-user", "mysql", "mariadb")

_INITIALS = "acpst"  # of SECRET_WORDS and LOGIN_NAME
_BARE = r"""([^\s&;'"]+)"""
_QUOTE = r"""\\?['"]"""  # escaped when the text is itself inside a string
_UP_TO_THE_QUOTE = (
    r"""((?<=\\['"])(?:[^\\\n]+|\\(?!['"]))+|(?<=')(?<!\\')(?:[^'\\\n]+|\\.)+"""
    r"""|(?<=")(?<!\\")(?:[^"\\\n]+|\\.)+)"""
)
_IN_QUOTES = rf"b?{_QUOTE}{_UP_TO_THE_QUOTE}"
_NEXT_ITEM = rf"{_QUOTE}, ?"
_SCHEME = r"(?:(?:Bearer|Basic|Token|Digest|ApiKey) )?"


def _brackets(depth: int) -> str:
    inner = rf"|{_brackets(depth - 1)}" if depth else r"|[(\[{]"
    return rf"""[(\[{{](?:[^()\[\]{{}}'"\n]+|'(?:[^'\\\n]+|\\.)*'?|"(?:[^"\\\n]+|\\.)*"?{inner})*[)\]}}]?"""


def _any_of(*patterns: str, start: str = "") -> re.Pattern[str]:
    """Join patterns that all begin with `start`. Looking for that first spares most positions the rest."""
    return re.compile((start and f"(?={start})") + f"(?:{'|'.join(patterns)})", re.I | re.M)


# SQLAlchemy also reads a URL with an @ in the user's name, and with a / in the password unless a port
# stands before it.
_IN_URL = _any_of(r"""://[^\s:/\[",]{0,200}:([^\s/]{1,500}|(?!\d+/|//)[^\s@'":]{1,200})(?=@)""")
_IN_QUERY = _any_of(
    rf"[?&;](?:[\w-]{{0,40}}(?:{SECRET_WORDS})[\w-]{{0,40}}|key|sig|[\w-]{{0,40}}signature)=(?!b['\"]){_BARE}"
)
_ASSIGNED = _any_of(
    rf"{SECRET_NAME}=(?!=|b?{_QUOTE}){_SCHEME}(?:({_brackets(3)})|{_BARE})", start=f"[{_INITIALS}]"
)
_QUOTED = _any_of(
    rf"(?:{SECRET_NAME}|{LOGIN_NAME})={_IN_QUOTES}",
    rf"(?:(?:{SECRET_WORDS})[\w-]{{0,40}}|{LOGIN_NAME}){_QUOTE}: ?"
    rf"(?:{_IN_QUOTES}|(-?\d[\d.]*|\*\*\*|{_brackets(3)}))",
    rf"{LOGIN_NAME}=[(\[]b?{_QUOTE}[^'\"\n]{{0,200}}{_NEXT_ITEM}{_IN_QUOTES}",
    rf"[(\[]b?{_QUOTE}[\w-]{{0,40}}{SECRET_NAME}{_NEXT_ITEM}{_IN_QUOTES}",  # a header as a pair
    start=rf"[{_INITIALS}(\[]",
)
_IN_HEADER = _any_of(
    rf"\b(?:authorization|api-?key|(?<!-)(?:x|private)-[\w-]{{0,40}}(?:{SECRET_NAME}|key|auth)): ?{_SCHEME}"
    r"""([^\s'"\\]+)""",
    r"""\bcookie: ?(\*\*\*|[^\s'"=]{1,200}=[^\n\r'"\\]*)""",
    r"""passw(?:or)?d: ([^\s'"]{1,200})(?=['"]|$)""",
    start="[acpx]",
)
_BEARER = _any_of(r"\bBearer ([\w.~+/=-]{20,})")
_IN_COMMAND = _any_of(
    rf"(?<![\w-])--[\w-]{{0,40}}{SECRET_NAME}(?:(?: |{_NEXT_ITEM})(?!['\"]-){_IN_QUOTES}| (?![-<>|]){_BARE})",
    rf"(?<![\w-])(?:-u ?|--(?:proxy-)?user[ =]|(?:-u|--(?:proxy-)?user){_NEXT_ITEM})"
    rf"""(?:'[^\s:'"]{{0,200}}:([^'\n]+)|"[^\s:'"]{{0,200}}:([^"\n]+)|[^\s:'"]{{0,200}}:(?!//)([^\s'"]+))""",
    rf"\b(?:mysql|mariadb)[^\n|;]{{0,200}}? -p(?:{_IN_QUOTES}|{_BARE})",
    start="[-m]",
)
_BARE_MASK = re.compile(rf""":\*\*\*@|={_SCHEME}\*\*\*(?![^\s&;'"])""", re.I)


def may_hold_secret(text: str) -> bool:
    """A quick test that most text fails, and that the `repr` of any value with something to mask passes."""
    return any(map(text.lower().__contains__, _HINTS + _HINTS_IN_COMMANDS))


def hide_passwords(text: str) -> str:
    # Arguments can be a megabyte of prose, which these tests pass over far faster than the patterns.
    if not may_hold_secret(text):
        return text
    if "@" in text:
        text = _IN_URL.sub(_hidden, text)
    if "'" in text or '"' in text:
        text = _QUOTED.sub(_hidden, text)
    if "=" in text:
        text = _hide_assigned(_IN_QUERY.sub(_hidden, text))
    if ":" in text:
        text = _IN_HEADER.sub(_hidden, text)
    if "-" in text:
        text = _IN_COMMAND.sub(_hidden, text)
    return _BEARER.sub(_hidden, text) if "earer " in text else text


def _hidden(found: re.Match[str]) -> str:
    return found.string[found.start() : found.start(found.lastindex or 0)] + STARS


def _hide_assigned(text: str) -> str:
    if not text.startswith("Traceback"):
        return _ASSIGNED.sub(_hidden, text)
    # In its lines of source code, what follows `password=` is a variable.
    lines = text.split("\n")
    return "\n".join(line if line.startswith("    ") else _ASSIGNED.sub(_hidden, line) for line in lines)


def has_hidden_password(text: str) -> bool:
    return STARS in text and (
        _BARE_MASK.search(text) is not None
        or f"bearer {STARS}" in text.lower()
        or any(
            found[found.lastindex or 0] == STARS
            for pattern in (_QUOTED, _IN_HEADER, _IN_COMMAND)
            for found in pattern.finditer(text)
        )
    )
