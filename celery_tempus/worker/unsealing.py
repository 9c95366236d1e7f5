"""Opens a run's message before Celery reads it."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from kombu import Message

from celery_tempus.broker import sealing
from celery_tempus.model.run_header import HEADER, ORIGIN_HEADER, SEALED_HEADER, Origin, RunHeader
from celery_tempus.model.text import describe_error


@dataclass(slots=True)
class Envelope:
    """What our headers said of a message."""

    run_header: RunHeader
    origin: Origin | None  # 0.1.0 sent none
    delivery: Any = None  # once it has been offered to the pool

    @property
    def about_run(self) -> dict[str, Any]:
        """What a claim needs to know of it."""
        origin = self.origin
        return {"is_step": origin.trigger == "step", "names_limits": bool(origin.limits)} if origin else {}

    @property
    def needs_claim(self) -> bool:
        """Whether it may be sent again on suspicion, as 0.1.0's plain messages could be too."""
        return self.run_header.is_sealed or self.origin is None


def opened(message: Message) -> Message:
    """A run's message as Celery made it, with an envelope. Any other message is returned as it is.

    It is a copy, so that a message which goes back to the broker is still sealed. It has none of our
    headers, so that nothing which its task publishes inherits them. Raises ValueError for a damaged seal.
    """
    headers = message.headers or {}
    is_sealed = message.content_type == sealing.CONTENT_TYPE
    if not is_sealed and HEADER not in headers:
        return message
    task_id = headers.get("id") or message.properties.get("correlation_id")
    try:
        content = sealing.unseal(message.body, headers) if is_sealed else None
        run_header = RunHeader.from_header(headers[SEALED_HEADER if is_sealed else HEADER], is_sealed)
        origin = Origin.from_header(headers[ORIGIN_HEADER]) if ORIGIN_HEADER in headers else None
        if run_header.run_id != task_id:
            raise ValueError("its task id is not its run's")
    except Exception as error:  # a decompressor has errors of its own
        if is_sealed:
            raise ValueError(str(error) if type(error) is ValueError else describe_error(error)) from None
        return message  # a task has copied the headers of its own message
    clear = copy.copy(message)
    clear.headers = {name: value for name, value in headers.items() if name not in sealing.OUR_HEADERS}
    if content:
        clear.body, clear.content_type, clear.content_encoding = content
    # The properties reach the task too, and AMQP's repeat the headers and the content type.
    repeated = {"application_headers": clear.headers, **(content._asdict() if content else {})}
    clear.properties = {name: repeated.get(name, value) for name, value in message.properties.items()}
    clear.tempus_envelope = Envelope(run_header, origin)
    return clear


def envelope_of(message: Message) -> Envelope | None:
    envelope: Envelope | None = getattr(message, "tempus_envelope", None)
    return envelope
