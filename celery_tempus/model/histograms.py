"""The buckets of the two histograms, which workers fill and the metrics show."""

from __future__ import annotations

from typing import Literal, NamedTuple

Name = Literal["duration", "lateness"]

BOUNDS_MS = (
    *(10, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 30_000),
    *(60_000, 300_000, 900_000, 3_600_000, 14_400_000),
)
UNBOUNDED = 0


class Bucket(NamedTuple):
    name: Name
    task: str
    up_to_ms: int


def bucket_of(name: Name, task: str, seconds: float) -> Bucket:
    return Bucket(name, task, next((bound for bound in BOUNDS_MS if seconds * 1000 <= bound), UNBOUNDED))
