"""Task base classes that give a `.delay()` what a scheduled run has."""

from __future__ import annotations

import inspect
import json
from collections.abc import Mapping, Sequence
from typing import Any

from celery import Celery, Task
from celery.backends.rpc import RPCBackend
from celery.utils.nodenames import anon_nodename
from kombu import Connection

from celery_tempus.api import calls, submitting
from celery_tempus.broker.publishing.custom_apply_async import is_recording
from celery_tempus.celery_hooks import tasks as hooks
from celery_tempus.context import Context
from celery_tempus.errors import InvalidInput
from celery_tempus.model import codec
from celery_tempus.model.bodies import serializer_of
from celery_tempus.model.fingerprint import fingerprint
from celery_tempus.model.limit import Limit
from celery_tempus.model.limit_keys import declaration_error
from celery_tempus.model.retry import Retry
from celery_tempus.model.text import digest
from celery_tempus.worker import bootstep

_DEFAULT_POLICY = Retry()
# With any of these, something else is waiting for this very call, so no other run can stand for it.
_CANVAS = ("task_id", "link", "link_error", "chain", "chord", "group_id")


class TempusTask(Task):  # type: ignore[misc]
    """A base class for tasks that makes a run of every `.delay()` and `apply_async()`.

    The run is retried as the task's `retry_policy` says, and waits for the task's `limits`. If its last
    attempt fails, it is a dead letter.
    """

    retry_policy: Retry | None = _DEFAULT_POLICY
    #: Limits on concurrency and rate, shared by all runs that name them.
    limits: Sequence[Limit] = ()

    @classmethod
    def on_bound(cls, app: Celery) -> None:
        if not isinstance(cls.retry_policy, (Retry, type(None))):
            raise TypeError(f"{cls.name}: retry_policy takes a celery_tempus.Retry or None.")
        if isinstance(cls.retry, Retry):
            raise TypeError(
                f"{cls.name}: a task takes its Retry as retry_policy, since retry is Celery's method."
            )
        if problem := declaration_error(cls):
            raise TypeError(f"{cls.name}: {problem}.")
        own_bases = cls.__mro__[: cls.__mro__.index(Task)]
        for base in own_bases[own_bases.index(TempusTask) + 1 :]:
            if "apply_async" in vars(base):
                raise TypeError(
                    f"{cls.name}: list {base.__name__} before TempusTask, or its apply_async is never called."
                )
        sets_limit = cls.max_retries is not None and any("max_retries" in vars(base) for base in own_bases)
        if cls.retry_policy is _DEFAULT_POLICY and sets_limit:
            cls.retry_policy = Retry(attempts=cls.max_retries + 1)
        bootstep.install(app)

    def lock_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        return None

    def apply_async(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        task_id: str | None = None,
        **options: Any,
    ) -> Any:
        app = self.app
        run_id = None
        if not app.conf.task_always_eager and not is_recording(self):
            run_id = self._store_call(app, args or (), kwargs or {}, {**options, "task_id": task_id})
        if run_id is None:
            return super().apply_async(args, kwargs, task_id, **options)
        result = self.AsyncResult(run_id)
        result.ignored = options.get("ignore_result", self.ignore_result)
        if options.get("add_to_parent", True) and (parent := app.current_worker_task):
            parent.add_trail(result)
        return result

    # Under Django every task has these two, which it would lose with its base class.
    def delay_on_commit(self, *args: Any, **kwargs: Any) -> None:
        self.apply_async_on_commit(args, kwargs)

    def apply_async_on_commit(self, *args: Any, **kwargs: Any) -> None:
        from celery.contrib.django.task import DjangoTask

        DjangoTask.apply_async_on_commit(self, *args, **kwargs)

    def _store_call(
        self, app: Celery, args: Sequence[Any], kwargs: Mapping[str, Any], options: dict[str, Any]
    ) -> str | None:
        if _is_for_another_broker(app, options):
            raise InvalidInput(
                f"The call of {self.name} has a connection to another broker than the app's, where beat "
                "could not send it again. Leave it out, or use app.send_task, which makes no run."
            )
        if check := hooks.argument_check(self):
            check(*args, **kwargs)
        if serializer_of(app, self.name, options) != "pickle":  # the worker works the lock out from these
            args, kwargs = hooks.dump_pydantic_arguments(self, args, kwargs)
        if self.expires is not None:
            options.setdefault("expires", self.expires)
        if options.get("countdown") or options.get("eta"):  # beat will publish it, and is not its origin
            options["reply_to"] = options.get("reply_to") or app.thread_oid
            options["headers"] = {"origin": anon_nodename(), **(options.get("headers") or {})}
        if isinstance(self.backend, RPCBackend):
            # Its result goes to the caller's own queue, whoever publishes the later attempts.
            options.setdefault("reply_to", app.thread_oid)
            with app.producer_or_acquire(options.get("producer")) as producer:
                app.backend.on_task_call(producer, options["task_id"])
        try:
            shot = submitting.describe(
                app, self.name, args, kwargs, options, lock_key=self.lock_for(args, kwargs)
            )
        except InvalidInput:
            if options.get("retries"):
                return None  # a retry that cannot be a row is better published than dropped
            raise
        run_id = calls.call(Context.of(app), shot, bool(options["task_id"]), self._joins(options))
        if run_id is None and (shot.lock_key or shot.limits_json) and shot.attempt == 1:
            raise InvalidInput(
                f"The task id {shot.run_id} has had its run, so {self.name} could not wait its turn."
            )
        return run_id

    def _joins(self, options: dict[str, Any]) -> bool:
        return False


class SingletonTask(TempusTask):
    """A `TempusTask` of which only one call with the same arguments runs at a time, across all workers.

    With `overlap="skip"`, the default, a second call gets the result of the unfinished run. With `"queue"` it
    waits its turn. `lock_key` names the arguments that count, or is a function of the arguments. It is not
    retried unless it has a `retry_policy`.
    """

    retry_policy = None
    #: "skip" gives a second call the unfinished run's result; with "queue" it waits its turn.
    overlap = "skip"
    #: The names of the arguments that count, or a function of the arguments. By default all count.
    lock_key: Any = None

    @classmethod
    def on_bound(cls, app: Celery) -> None:
        super().on_bound(app)
        if cls.overlap not in ("skip", "queue"):
            raise TypeError(
                f'{cls.name}: overlap is "skip" or "queue" on a SingletonTask, not {cls.overlap!r}.'
            )

    def lock_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        try:
            identity = _comparable(self._identity(args, kwargs))
        except ValueError as error:
            raise InvalidInput(f"The lock of {self.name} cannot be worked out: {error}") from None
        return f"task:{digest(json.dumps([self.name, identity], sort_keys=True))}"

    def _identity(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        # A function given to the decorator lands on the class, where it would pass for a method.
        narrowing = (
            vars(type(self)).get("lock_key", self.lock_key)
            if hooks.is_made_by_decorator(self)
            else self.lock_key
        )
        if callable(narrowing):
            return narrowing(*args, **kwargs)
        signature = inspect.signature(self.run)
        bound = signature.bind(*args, **kwargs)
        if narrowing is not None:
            names = [narrowing] if isinstance(narrowing, str) else list(narrowing)
            for name in set(names) - signature.parameters.keys():
                raise ValueError(f"lock_key names {name!r}, which is not one of its parameters")
        else:
            names = list(signature.parameters)
        values = {name: bound.arguments.get(name, signature.parameters[name].default) for name in names}
        # An argument left at its default does not count, since a default need not be JSON.
        return {
            name: value
            for name, value in values.items()
            if not _is_default(value, signature.parameters[name])
        }

    def _joins(self, options: dict[str, Any]) -> bool:
        return self.overlap == "skip" and not any(options.get(name) for name in _CANVAS)


def _is_for_another_broker(app: Celery, options: Mapping[str, Any]) -> bool:
    producer = options.get("producer") or options.get("publisher")
    given = options.get("connection") or getattr(producer, "connection", None)
    if not isinstance(given, Connection):
        return False
    with app.connection_for_write() as own:  # never opened
        is_after_failover = bool(given.alt) and given.alt == own.alt
        return not is_after_failover and _address(given) != _address(own)


def _address(connection: Connection) -> tuple[Any, ...]:
    info = connection.info()
    host = "127.0.0.1" if info["hostname"] == "localhost" else info["hostname"]  # as kombu does on connecting
    return connection.transport.driver_type, host, info["port"], info["virtual_host"]


def _comparable(identity: Any) -> Any:
    try:
        # Through JSON and back, so that the caller and the worker see the same values.
        return json.loads(codec.encode(identity))
    except ValueError:
        return fingerprint(identity)


def _is_default(value: Any, parameter: inspect.Parameter) -> bool:
    return value is parameter.default or (
        type(value) is type(parameter.default) and value == parameter.default
    )
