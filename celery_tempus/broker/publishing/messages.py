"""Makes each run's message through Celery, so that routing, signals and a task's `apply_async` all apply."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from celery import Celery, Task
from celery.result import AsyncResult

from celery_tempus.broker.publishing import custom_apply_async
from celery_tempus.broker.publishing.custom_apply_entry import EntrySender, RunningScheduler, is_wrapped
from celery_tempus.broker.publishing.message_template import MessageTemplate, can_repeat
from celery_tempus.broker.publishing.options import arguments_for, eta_of, options_for
from celery_tempus.broker.publishing.prepared_message import PreparedMessage
from celery_tempus.broker.publishing.routes import queue_reached
from celery_tempus.broker.publishing.run_producer import RunProducer
from celery_tempus.celery_hooks.transports import can_collect_commands
from celery_tempus.db.store import Store
from celery_tempus.engine.runs import custom_messages
from celery_tempus.engine.runs.outbox import Batch, OutboxRun
from celery_tempus.errors import StoreError
from celery_tempus.model import errbacks
from celery_tempus.model.bodies import real_arguments
from celery_tempus.model.call import APPLIED, ETA, EVALUATED, FAILURE, RunCall, open_call
from celery_tempus.model.in_code import InCodeEntries
from celery_tempus.model.retry import policy_json
from celery_tempus.model.text import check_name, describe_error


class Declined(Exception):
    """The task's own `apply_async`, or the scheduler's `apply_entry`, chose to send nothing."""


class _LockedByItself(Exception):
    """celery-singleton names this very run as the duplicate: an earlier attempt has taken its lock."""


class LeaseLost(Exception):
    """The run was cancelled, or another replica took it, while its message was being made."""


class Messages:
    """Hands the messages of one batch to `run_producer`."""

    def __init__(
        self,
        app: Celery,
        store: Store,
        batch: Batch,
        run_producer: RunProducer,
        in_code: InCodeEntries,
        prepared: PreparedMessage | None,
        scheduler: RunningScheduler | None,
    ) -> None:
        self._app = app
        self._store = store
        self._batch = batch
        self._run_producer = run_producer
        self._in_code = in_code
        self._prepared = prepared
        self._entries = EntrySender(scheduler, store, batch) if scheduler and is_wrapped(scheduler) else None
        self._templates: dict[Any, MessageTemplate | None] = {}
        self._unstored: dict[int, str] = {}  # by the run's `seq`
        self._policies: dict[str, str | None] = {}

    def send(self, run: OutboxRun) -> None:
        if run.task not in self._policies:
            self._policies[run.task] = policy_json(self._app.tasks.get(run.task))
        self._run_producer.expect(run, run.task_retry_json or self._policies[run.task])
        if run.attempt > 1 or ETA in run.call_json:
            self._run_producer.eta = eta_of(self._app, run, self._batch.taken_at)
        if self._prepared:
            for body, made in self._prepared.messages:
                self._run_producer.publish(body, **made)
        elif stored := custom_apply_async.stored_message(self._app, run):
            self._run_producer.publish(stored[0], **stored[1])
        else:
            self._make(run)

    def store_gathered(self) -> None:
        """Store the messages that `apply_entry` has made and Redis has yet to get, in one transaction."""
        if self._unstored:
            self._store.write(custom_messages.store_singles, self._batch, self._unstored)

    def _make(self, run: OutboxRun) -> None:
        run_producer = self._run_producer
        # The arguments are read anew, since a task's `apply_async` or a signal's receiver may change them.
        call, args, kwargs, options = open_call(run.call_json)
        # What a message depends on, apart from its run's id and arguments.
        shape = (
            call.task,
            call.queue,
            call.priority,
            call.timeout,
            run.triggered_by,
            str(options.get("root_id")),
        )
        is_simple = (
            not (options.keys() - {"root_id"} or call.serialized or run.in_code or run.expires_at)
            and run.attempt == 1
        )
        if is_simple and (template := self._templates.get(shape)):
            body, made = template.fill(run.id, arguments_for(run, args, options), kwargs)
            run_producer.publish(body, **made)
            return
        if call.serialized:
            if (real := real_arguments(self._app, call)) is None:
                self._send_unread(run, call)
                return
            args, kwargs, options = real
        is_evaluated = EVALUATED in options
        is_applied = APPLIED in options or run.triggered_by == "call"
        if run.in_code:
            in_code = self._in_code.options(run.job)
            headers = {**(in_code.get("headers") or {}), **(options.get("headers") or {})}
            options = {**in_code, **options, "headers": headers}
            if not is_evaluated and (evaluated := self._in_code.arguments(run.job)):
                passed_result = args[:1] if run.triggered_by == "link" else []
                args, kwargs = [*passed_result, *evaluated[0]], evaluated[1]
        if is_applied or run.triggered_by == "replay":
            run_producer.callers_headers = options.get("headers") or {}
        task = self._app.tasks.get(call.task)
        if failure := options.pop(FAILURE, None):
            args = errbacks.for_message(task, args, kwargs, failure)
        positional = arguments_for(run, args, options)
        options = options_for(run, call, options, task, self._batch.taken_at)
        has_own_code = task is not None and custom_apply_async.has_custom_apply_async(task)
        if not is_applied and (has_own_code or self._entries):
            is_simple = False
            with suppress(_LockedByItself):
                if self._apply(run, task if has_own_code else None, positional, kwargs, options):
                    return
        self._send_as_celery(call.task, positional, kwargs, options)
        if is_simple and shape not in self._templates and len(self._batch.runs) > 1 and run_producer.message:
            is_repeatable = can_repeat(self._app, task, run_producer.message[1])
            self._templates[shape] = (
                MessageTemplate(self._app, task, *run_producer.message) if is_repeatable else None
            )

    def _send_as_celery(self, name: str, args: Any, kwargs: Any, options: dict[str, Any]) -> None:
        if (task := self._app.tasks.get(name)) is None:
            self._app.send_task(name, args, kwargs, producer=self._run_producer, **options)
        else:
            Task.apply_async(task, args, kwargs, producer=self._run_producer, **options)

    def _apply(
        self, run: OutboxRun, task: Task | None, args: Any, kwargs: Any, options: dict[str, Any]
    ) -> bool:
        """Send it through a wrapped `apply_entry`, or else `task`'s own `apply_async`. False if neither."""
        entries = self._entries
        entry = entries and entries.entry_for(run, args=args, kwargs=kwargs, options={**options})
        whose = f"The apply_async of {run.task}" if task else "The scheduler's apply_entry"
        task_id = options["task_id"] or run.id
        if entries and entry is not None:
            # A task's own code may take a lock, which a crash would leave behind for all that is not stored.
            may_wait = task is None and can_collect_commands(self._run_producer)
            self._make_with_own_code(run, task_id, partial(entries.apply, entry), whose, may_wait)
        elif task is not None:
            self._make_with_own_code(
                run, task_id, lambda it: task.apply_async(args, kwargs, producer=it, **options), whose
            )
        return entry is not None or task is not None

    def _send_unread(self, run: OutboxRun, call: RunCall) -> None:
        """Send the stored body as it is. Routers and signals' receivers see the row's likeness of it."""
        assert call.serialized is not None
        task, given = self._app.tasks.get(call.task), call.options
        is_applied = APPLIED in given or run.triggered_by == "call"
        is_whole = len(call.args) == call.serialized.positional and not run.in_code
        has_own_code = not is_applied and task is not None and custom_apply_async.has_custom_apply_async(task)
        if has_own_code or not is_whole or self._app.conf.task_protocol != 2:
            raise ValueError(
                f"its arguments are {call.serialized.content_type}, which this process must read to send "
                "them. Its accept_content does not allow that, or it lacks their classes"
            )
        self._run_producer.callers_headers = given.get("headers") or {}
        self._run_producer.stored_body = call.serialized
        options = options_for(run, call, given, task, self._batch.taken_at)
        self._send_as_celery(call.task, call.args, call.kwargs, options)

    def _make_with_own_code(
        self, run: OutboxRun, task_id: str, send: Callable[[Any], Any], whose: str, may_wait: bool = False
    ) -> None:
        """Run the app's code, which `send` calls with a producer, and store and publish what it makes.

        With `may_wait`, storing a single message is left to `store_gathered`.
        """
        recorder = custom_apply_async.Recorder(self._app, run, self._run_producer)
        try:
            with recorder.recording():
                result = send(recorder)
        except StoreError as error:  # of the task's own making, which must not pass for an outage of ours
            raise RuntimeError(describe_error(error)) from error
        except Exception as error:
            if not custom_apply_async.means_duplicate(error):
                raise
            if getattr(error, "task_id", None) == run.id:
                raise _LockedByItself from None
            raise Declined(f"{whose} declined to send it: {describe_error(error)}") from None
        if not recorder.messages:
            names_the_run = isinstance(result, AsyncResult) and result.id == run.id
            if names_the_run and custom_apply_async.is_celery_singleton(self._app.tasks.get(run.task)):
                raise _LockedByItself
            if names_the_run or (self._app.conf.task_always_eager and result is not None):
                return  # it has sent it by means of its own, or has run the task
            raise Declined(f"{whose} declined to send it.")
        messages = recorder.with_their_own_ids(task_id)
        made = [
            custom_messages.Made(
                check_name(made["correlation_id"]) if position else run.id,
                custom_apply_async.as_task_message(body, made),
                custom_apply_async.encode_message(self._app, run.attempt, body, made),
                queue_reached(made),
            )
            for position, (body, made) in enumerate(messages)
        ]
        if len(made) == 1 and may_wait:
            self._unstored[run.seq] = made[0].message_json
        elif not self._store.write(custom_messages.store, self._batch, made):
            raise LeaseLost
        self._run_producer.publish(messages[0][0], **messages[0][1])
