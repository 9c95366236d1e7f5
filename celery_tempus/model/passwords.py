"""Finds passwords and keys inside text."""

from __future__ import annotations

import re

STARS = "***"
SECRET_WORDS = (
    r"passw(?:or)?d|passphrase|(?<![a-z])pass\b|pwd|token(?!s)|secret|authorization|credential|cookie"
    r"|(?:api|access|private)[-_ ]?key"
)
_NAME = rf"(?:{SECRET_WORDS})(?:s|[-_]?key)?"
_BARE = r"""[^\s&;'"]+"""

# In each, group 1 is what leads up to the secret. SQLAlchemy also reads a URL with an @ in the user's
# name, and with a / in the password unless a port stands before it.
_IN_URL = re.compile(r"""(://[^\s:/\[",]{0,200}:)(?:[^\s/]{1,500}|(?!\d+/|//)[^\s@'":]{1,200})(?=@)""")
_IN_QUERY = re.compile(
    rf"([?&;](?:[\w-]{{0,40}}(?:{SECRET_WORDS})[\w-]{{0,40}}|key|sig|[\w-]{{0,40}}signature)=){_BARE}", re.I
)
_ASSIGNED = re.compile(rf"({_NAME}=(?!=)(?:Bearer |Basic )?){_BARE}", re.I)
_QUOTED = re.compile(
    rf"""({_NAME}(?:=|['"]: ?)['"])(?:(?<=')(?:[^'\\\n]+|\\.)+|(?<=")(?:[^"\\\n]+|\\.)+)""", re.I
)
_BARE_MASK = re.compile(r""":\*\*\*@|=(?:Bearer |Basic )?\*\*\*(?![^\s&;'"])""", re.I)
_KEEP_THE_LEAD = rf"\1{STARS}"


def hide_passwords(text: str) -> str:
    # Arguments can be a megabyte of prose, which these tests pass over far faster than the patterns.
    if "@" in text:
        text = _IN_URL.sub(_KEEP_THE_LEAD, text)
    if "=" in text:
        text = _hide_assigned(_IN_QUERY.sub(_KEEP_THE_LEAD, text))
    if any(lead in text for lead in ("='", '="', "':", '":')):
        text = _QUOTED.sub(_KEEP_THE_LEAD, text)
    return text


def _hide_assigned(text: str) -> str:
    if not text.startswith("Traceback"):
        return _ASSIGNED.sub(_KEEP_THE_LEAD, text)
    # In its lines of source code, what follows `password=` is a variable.
    lines = text.split("\n")
    return "\n".join(
        line if line.startswith("    ") else _ASSIGNED.sub(_KEEP_THE_LEAD, line) for line in lines
    )


def has_hidden_password(text: str) -> bool:
    return STARS in text and (
        _BARE_MASK.search(text) is not None
        or any(found[0] == found[1] + STARS for found in _QUOTED.finditer(text))
    )
