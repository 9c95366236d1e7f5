"""The runs that were counted for a bulk action, as a short text that comes back with the confirmation.

It names each run by its `seq`. No time or highest number could stand for them: an old run can become a dead
letter at any moment, and a late report or an import dates one back.
"""

from __future__ import annotations

import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from itertools import accumulate, pairwise

from celery_tempus.errors import InvalidInput

MOST_COUNTED = 1_000_000  # so that the text fits in a request
_LONGEST = 12 * MOST_COUNTED


def encode_counted(numbers: Iterable[int]) -> str:
    gaps = (later - earlier for earlier, later in pairwise([0, *sorted(numbers)]))
    return urlsafe_b64encode(zlib.compress(" ".join(map(str, gaps)).encode())).decode()


def decode_counted(text: str) -> list[int]:
    """Return the numbers, lowest first. Raises InvalidInput for text that `encode_counted` did not make."""
    try:
        reader = zlib.decompressobj()
        gaps = reader.decompress(urlsafe_b64decode(text), _LONGEST).split(maxsplit=MOST_COUNTED)
        if reader.eof and len(gaps) <= MOST_COUNTED and all(gap.isdigit() and len(gap) < 13 for gap in gaps):
            return [*accumulate(map(int, gaps))]
    except (ValueError, zlib.error):
        pass
    raise InvalidInput("`counted` is not that of an earlier count.", {"counted": "is not that of a count"})
