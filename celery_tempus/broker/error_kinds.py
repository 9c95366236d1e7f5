"""What a broker's error says: whose fault it is, and whether the message can have arrived.

Errors are known by the names of their classes, since importing each broker's client would cost all others.
"""

from __future__ import annotations

import re
from typing import Any

from kombu import Connection

_NOT_CONNECTED = {"ConnectionRefusedError", "EndpointConnectionError", "ConnectTimeoutError"}
_NO_ANSWER = {"OperationalError", "HTTPClientError", "RetryError"}
# Redis answers, yet refuses every write, while it is full, read-only, busy or unable to save.
_REDIS_DOWN = {"OutOfMemoryError", "ReadOnlyError", "MasterDownError", "ClusterDownError", "TryAgainError"}
_REDIS_REFUSALS = re.compile(r"\b(MISCONF|NOREPLICAS|BUSY)\b")
# AMQP counts these as errors of the connection, yet the same message would cause them again.
_BAD_AMQP_MESSAGE = {"FrameError", "FrameSyntaxError", "InvalidCommand", "AMQPNotImplementedError"}
# SQS gives these the status of a bad request, though they are about the caller's rate or credentials.
_SQS_REFUSALS = re.compile("Throttl|Expired|InvalidClientTokenId|InvalidSecurity|SignatureDoesNotMatch")
_SQS_QUEUE_IS_GONE = re.compile("NonExistentQueue|QueueDoesNotExist")


def is_outage(error: Exception, connection: Connection) -> bool:
    """Whether the broker is at fault rather than one message."""
    names = _class_names(error)
    if names & _BAD_AMQP_MESSAGE:
        return False
    if "ClientError" in names:
        status, code = _sqs_answer(error)
        if _SQS_QUEUE_IS_GONE.search(code):  # a new connection makes it again, where kombu may
            return not connection.transport_options.get("predefined_queues")
        return status == 429 or status >= 500 or bool(_SQS_REFUSALS.search(code))
    if "GoogleAPICallError" in names:
        return _pubsub_status(error) not in (400, 403)
    return (
        bool(names & (_REDIS_DOWN | _NOT_CONNECTED | _NO_ANSWER))
        or ("RedisError" in names and _REDIS_REFUSALS.search(str(error)) is not None)
        or isinstance(error, (OSError, *connection.connection_errors))
    )


def is_queue_full(error: Exception) -> bool:
    """Whether the broker has refused this message for now, and may well take those of other queues."""
    return "MessageNacked" in _class_names(error)


def may_have_arrived(outage: Exception) -> bool:
    """Whether a publish that failed so can have been delivered. Only a refusal proves that it was not."""
    names = _class_names(outage)
    if "ClientError" in names:
        status, _ = _sqs_answer(outage)
        return status >= 500 and status != 503
    if "GoogleAPICallError" in names:  # gRPC also gives 503 for a connection that broke in mid-call
        return _pubsub_status(outage) not in (401, 404, 429)
    return not names & _NOT_CONNECTED


def _class_names(error: Exception) -> set[str]:
    return {base.__name__ for base in type(error).__mro__}


def _sqs_answer(error: Exception) -> tuple[int, str]:
    """The HTTP status and the error's code."""
    response = getattr(error, "response", {})
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return status, response.get("Error", {}).get("Code") or ""


def _pubsub_status(error: Any) -> int | None:
    status: int | None = error.code
    return status
