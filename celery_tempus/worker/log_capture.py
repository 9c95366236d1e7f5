"""Copies what is logged during an attempt into that attempt's log."""

from __future__ import annotations

import logging
from functools import wraps

from celery.app import trace
from celery.exceptions import SoftTimeLimitExceeded

from celery_tempus.model.http_call import HTTP_TASK
from celery_tempus.worker.current import running

_formatter = logging.Formatter()
_is_installed = False


def install() -> None:
    """Look at each record after its handlers have. It is done at a process's first tracked run.

    A handler of ours would miss the loggers that do not propagate, as Celery's task logger does not, and
    any change of the logging configuration could drop it. A record factory would come before the filters.
    """
    global _is_installed
    if _is_installed:
        return
    _is_installed, call_handlers = True, logging.Logger.callHandlers

    @wraps(call_handlers)
    def call_and_capture(logger: logging.Logger, record: logging.LogRecord) -> None:
        call_handlers(logger, record)
        # The tracer only tells how the task ended, which the run's row does too.
        # An HTTP job's library logs the reply's headers, in which a server may repeat a secret.
        if (attempt := running.get()) and logger is not trace.logger and attempt.row.task != HTTP_TASK:
            attempt.output.add_record(attempt.clock.now(), f"{record.levelname} {_text_of(record)}")

    logging.Logger.callHandlers = call_and_capture  # type: ignore[method-assign,assignment]


def _text_of(record: logging.LogRecord) -> str:
    try:
        error = record.exc_text or (_formatter.formatException(record.exc_info) if record.exc_info else None)
        return "\n".join(filter(None, (record.getMessage().rstrip("\n"), error, record.stack_info)))
    except SoftTimeLimitExceeded:
        raise
    except Exception as error:  # as in `logging`, a bad record must not fail the task
        return f"[{record.filename}:{record.lineno} logged what cannot be formatted: {type(error).__name__}]"
