"""Finds beats of one app that were left on separate default files, where each would fire the same jobs.

A name does not tell an app: many are called "tasks". What a beat would send does.
"""

from __future__ import annotations

import json
import time
from typing import Any

from celery_tempus.broker.redis_link import RedisLink
from celery_tempus.engine.cluster.replicas import ALIVE_FOR, Identity

_ALIVE_SECONDS = int(ALIVE_FOR.total_seconds())


class DuplicateBeatDetector:
    def __init__(self, link: RedisLink, me: Identity) -> None:
        self._link = link
        self._me = me
        self._since: float | None = None
        self._elder: dict[str, Any] | None = None
        self._patient_until = float("-inf")

    def elder(self, store_id: str, fingerprints: list[str]) -> str | None:
        """The name of an older beat on another file that has one of these jobs."""
        beats = self._link.attempt(lambda client: self._check_in(client, store_id, fingerprints))
        if beats:
            mine = set(fingerprints)
            # A beat of 0.1.0 does not say which jobs it has.
            alike = [
                beat
                for beat in beats
                if beat["store"] == store_id or mine.intersection(beat.get("jobs", mine))
            ]
            eldest = min(alike, key=lambda beat: (beat["since"], beat["store"]))
            if eldest["store"] != store_id:
                self._elder, self._patient_until = eldest, float("-inf")
            elif time.monotonic() > self._patient_until:
                self._elder = None
        else:
            self._be_patient()
        return self._elder["name"] if self._elder else None

    def _be_patient(self) -> None:
        """After a flush or an outage of Redis, a missing elder may only be slower to come back."""
        self._patient_until = time.monotonic() + _ALIVE_SECONDS

    def _check_in(self, client: Any, store_id: str, jobs: list[str]) -> list[dict[str, Any]]:
        seconds, microseconds = client.time()  # their own clocks may disagree
        now = seconds + microseconds / 1e6
        self._since = self._since or now
        key = self._key()
        mine = {"name": self._me.name, "store": store_id, "since": self._since, "seen": now, "jobs": jobs}
        pipeline = client.pipeline().hset(key, self._me.id, json.dumps(mine)).expire(key, _ALIVE_SECONDS)
        was_missing, _, texts = pipeline.hgetall(key).execute()
        if was_missing:
            self._be_patient()
        beats = {field: json.loads(text) for field, text in texts.items()}
        if dead := [field for field, beat in beats.items() if now - beat["seen"] > _ALIVE_SECONDS]:
            client.hdel(key, *dead)
        return [beat for field, beat in beats.items() if field not in dead]

    def leave(self) -> None:
        self._link.attempt(lambda client: client.hdel(self._key(), self._me.id))

    def _key(self) -> str:
        return self._link.key(f"default_files:{self._me.app}")
