"""Finds beats that would send the same jobs twice, because each uses its own default SQLite file.

They meet in a Redis hash and compare their jobs, since many different apps have a name such as "tasks".
"""

from __future__ import annotations

import json
import time
from typing import Any

from celery_tempus.broker.redis_link import RedisLink
from celery_tempus.engine.cluster.replicas import ALIVE_FOR, Identity

_ALIVE_SECONDS = int(ALIVE_FOR.total_seconds())


class DuplicateBeatDetector:
    """Registers this beat in Redis, and finds an older one of the same app there."""

    def __init__(self, link: RedisLink, me: Identity) -> None:
        self._link = link
        self._me = me
        self._since: float | None = None
        self._older_beat: dict[str, Any] | None = None
        self._keep_until = float("-inf")

    def older_beat(self, store_id: str, fingerprints: list[str]) -> str | None:
        """Register this beat. Returns the name of an older one on another file that has one of its jobs."""
        beats = self._link.attempt(lambda client: self._check_in(client, store_id, fingerprints))
        if beats:
            mine = set(fingerprints)
            # A beat of 0.1.0 does not say which jobs it has.
            alike = [
                beat
                for beat in beats
                if beat["store"] == store_id or mine.intersection(beat.get("jobs", mine))
            ]
            oldest = min(alike, key=lambda beat: (beat["since"], beat["store"]))
            if oldest["store"] != store_id:
                self._older_beat, self._keep_until = oldest, float("-inf")
            elif time.monotonic() > self._keep_until:
                self._older_beat = None
        else:
            self._keep_older_beat()
        return self._older_beat["name"] if self._older_beat else None

    def _keep_older_beat(self) -> None:
        """Go on believing in the older beat for a while: after an outage of Redis it may register late."""
        self._keep_until = time.monotonic() + _ALIVE_SECONDS

    def _check_in(self, client: Any, store_id: str, jobs: list[str]) -> list[dict[str, Any]]:
        seconds, microseconds = client.time()  # their own clocks may disagree
        now = seconds + microseconds / 1e6
        self._since = self._since or now
        key = self._key()
        mine = {"name": self._me.name, "store": store_id, "since": self._since, "seen": now, "jobs": jobs}
        pipeline = client.pipeline().hset(key, self._me.id, json.dumps(mine)).expire(key, _ALIVE_SECONDS)
        was_missing, _, texts = pipeline.hgetall(key).execute()
        if was_missing:
            self._keep_older_beat()
        beats = {field: json.loads(text) for field, text in texts.items()}
        if dead := [field for field, beat in beats.items() if now - beat["seen"] > _ALIVE_SECONDS]:
            client.hdel(key, *dead)
        return [beat for field, beat in beats.items() if field not in dead]

    def leave(self) -> None:
        self._link.attempt(lambda client: client.hdel(self._key(), self._me.id))

    def _key(self) -> str:
        return self._link.key(f"default_files:{self._me.app}")
