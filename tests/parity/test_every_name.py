"""Accounts for every public name of the Celery classes that Tempus turns into data.

When a new Celery gains one, a test here fails: decide what becomes of it, and add it to its table.
"""

import inspect

import pytest
from celery import Celery, Task, beat, schedules
from celery.app.amqp import AMQP
from celery.app.task import Context

from celery_tempus import Scheduler
from celery_tempus.broker.publishing.custom_apply_entry import SENDING_METHODS
from celery_tempus.celery_hooks.beat_classes import CRONTAB_FIELDS
from celery_tempus.scheduler.entries import NEVER_CALLED, NEVER_CALLED_ON_ENTRIES
from celery_tempus.schedules.from_celery import _DECIDING_METHODS

SCHEDULER = {
    "work as under stock beat": """
        Entry add app close data get_schedule info install_default_entries logger max_interval merge_inplace
        schedule set_schedule setup_schedule should_sync sync sync_every sync_every_tasks tick
        update_from_dict
    """,
    "are called for each attempt, once any of them is wrapped": " ".join(SENDING_METHODS),
    "if overridden, keeps every entry in code": "is_due",
    "are for the app's own use; runs go out on a connection with timeouts": "Producer connection producer",
    "belong to stock beat's heap; overrides are logged": " ".join(NEVER_CALLED) + " old_schedulers",
}
ENTRY = {
    "become the job's fields": "app args kwargs name options schedule task",
    "start the job's clock, and are given to apply_entry": "last_run_at total_run_count default_now",
    "if overridden, keeps the entry in code": "is_due",
    "tell a changed entry, as under stock beat": "editable_fields_equal update",
    "an override is named in the log": " ".join(NEVER_CALLED_ON_ENTRIES),
}
SCHEDULES = {
    "are stored": " ".join(CRONTAB_FIELDS) + " run_every event lat lon",
    "if set or changed, keep the entry in code": " ".join(_DECIDING_METHODS)
    + " nowfun relative tz utc_enabled cal method use_center",
    "is set to the scheduler's, as by stock beat": "app",
    "follow from the rest, or decide nothing": "seconds human_seconds from_string ephem max_search_days",
}
OPTIONS = {
    "are the row's own columns or fields": "args kwargs task_id countdown eta expires retries queue",
    "are stored, and given to Celery again": """
        chain chord compression delivery_mode exchange exchange_type group_id group_index headers link
        link_error parent_id replaced_task_nesting reply_to retry root_id route_name routing_key serializer
        shadow soft_time_limit time_limit argsrepr kwargsrepr ignore_result origin stamped_headers
    """,
    "are applied in the caller, or say how to publish": """
        add_to_parent confirm_timeout connection declare event_dispatcher producer publisher result_cls
        retry_policy router task_type timeout
    """,
    "are passed by Celery to itself": "name message callbacks errbacks create_sent_event now timezone",
}
REQUEST = {
    "come from the message, and are compared with stock beat's": """
        args callbacks chain chord correlation_id delivery_info errbacks group group_index headers id
        ignore_result kwargs origin parent_id properties replaced_task_nesting reply_to retries root_id
        shadow soft_time_limit stamped_headers stamps taskset time_limit timelimit utc
    """,
    "are put back by the worker": "eta expires",
    "are the worker's own": """
        as_execution_options called_directly children clear get hostname is_eager logfile loglevel update
    """,
}


def names_of(*values):
    return {name for value in values for name in dir(value) if not name.startswith("_")}


def parameters_of(*functions):
    parameters = [each for function in functions for each in inspect.signature(function).parameters.values()]
    return {each.name for each in parameters if each.kind != each.VAR_KEYWORD} - {"self"}


def scheduler_names(app):
    return names_of(beat.Scheduler(app, lazy=True))


def entry_names(app):
    return names_of(beat.ScheduleEntry(app=app)) | parameters_of(beat.ScheduleEntry) - {"relative"}


def schedule_names(app):
    examples = [schedules.schedule(1), schedules.crontab(), schedules.solar("sunrise", 0, 0)]
    assert {type(example) for example in examples} == {
        kind
        for kind in vars(schedules).values()
        if schedules.BaseSchedule in getattr(kind, "__mro__", ())[1:]
    }
    return names_of(*examples)


def option_names(app):
    return parameters_of(Task.apply_async, Celery.send_task, AMQP.as_task_v2, app.amqp.send_task_message)


def request_names(app):
    return names_of(Context())


@pytest.mark.parametrize(
    ("names", "table"),
    [
        (scheduler_names, SCHEDULER),
        (entry_names, ENTRY),
        (schedule_names, SCHEDULES),
        (option_names, OPTIONS),
        (request_names, REQUEST),
    ],
)
def test_each_name_is_accounted_for(names, table):
    with Celery(broker="memory://", set_as_current=False) as app:
        assert names(app) - set(" ".join(table.values()).split()) == set()


def test_our_scheduler_hides_none_of_them():
    with Celery(broker="memory://", set_as_current=False) as app:
        assert names_of(Scheduler(app, lazy=True)) - scheduler_names(app) == {"entries"}
