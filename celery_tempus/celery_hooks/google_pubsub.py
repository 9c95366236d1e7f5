"""Google Pub/Sub, where kombu drops the future that says whether a message was taken."""

from __future__ import annotations

from typing import Any


class AwaitedPublisher:
    """Stands in for a channel's `PublisherClient`. Its `publish` returns when Pub/Sub has answered."""

    def __init__(self, client: Any, timeout: float) -> None:
        self._client = client
        self._timeout = timeout

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def publish(self, *args: Any, **options: Any) -> Any:
        # The client would repeat a request whose answer it has lost, for five minutes.
        future = self._client.publish(*args, **{**options, "retry": None, "timeout": self._timeout})
        future.result(self._timeout)
        return future
