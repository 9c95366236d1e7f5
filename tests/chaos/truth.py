"""Whether a row tells the truth. Each function gives the reason why it does not, or None."""

from math import ceil, floor

from tests.chaos import excuses
from tests.chaos.records import UNFINISHED

_CLOCKS = 0.25  # the product estimates the database's clock between readings


def instants_of(row, rule):
    """One `missed` row stands for a range."""
    if row.missed_until is None:
        return [row.instant]
    steps = range(ceil(row.instant / rule.period), floor(row.missed_until / rule.period) + 1)
    return [step * rule.period for step in steps]


def why_untrue(row, evidence):
    if row.state in UNFINISHED:
        return None
    judge = _BY_STATE.get(row.state)
    if judge is None:
        return "nothing in the storm can end a run that way"
    if _is_link_of_unknown_ending(row, evidence):
        return None
    rule = evidence.rules[row.job]
    tests = (_origin, _arguments, _attempts, judge)
    return next(filter(None, (test(row, rule, evidence) for test in tests)), None)


def _is_link_of_unknown_ending(row, evidence):
    """Its parent ran on a worker that could not reach the store, so it is skipped and says why."""
    parent = evidence.row_by_id.get(row.parent)
    if not parent or (parent.state, row.state) != ("sent", "skipped") or evidence.bodies_of_run[row.id]:
        return False
    links = evidence.rules[parent.job]
    return row.job in (links.on_success, links.on_failure) and parent.id in (row.reason or "")


def _origin(row, rule, evidence):
    if row.trigger == "link":
        parent = evidence.row_by_id.get(row.parent)
        if parent is None:
            return "its parent has no row"
        links = evidence.rules[parent.job]
        called_for = {"succeeded": links.on_success, "failed": links.on_failure, "lost": links.on_failure}
        return None if called_for.get(parent.state) == row.job else f"its parent is {parent.state}"
    if row.trigger != "schedule":
        return None
    if not rule.period or row.instant % rule.period:
        return "that is no instant of its schedule"
    if row.created < row.instant - _CLOCKS:
        return "it was planned before its time"
    spans = evidence.active_spans(row.job)
    if not any(resume.asked - _CLOCKS <= row.instant <= pause.done + _CLOCKS for resume, pause in spans):
        return "its job was paused"
    return None


def _arguments(row, rule, evidence):
    saves = evidence.edits_of(row.job, "save")
    oldest = max((save.value for save in saves if save.done < row.instant - _CLOCKS), default=0)
    for body in evidence.bodies_of_run[row.id]:
        newest = max((save.value for save in saves if save.asked < body.began), default=0)
        if not oldest <= body.version <= newest:
            return f"it ran with version {body.version} of its arguments, not {oldest} to {newest}"
    return None


def _attempts(row, rule, evidence):
    attempts = {attempt.number: attempt for attempt in row.attempts}
    bodies = evidence.bodies_of_run[row.id]
    for body in bodies:
        if not body.is_claimed and not evidence.plain_messages(row.id, body.attempt):
            return f"attempt {body.attempt} started unclaimed on {body.worker}, and never went out plain"
        is_only_sent = (row.state, row.attempt) == ("sent", body.attempt) and not body.is_claimed
        if body.attempt not in attempts and not is_only_sent:
            return f"attempt {body.attempt} started on {body.worker}, and the row does not say so"
    if row.attempt > rule.attempts:
        return f"its job allows {rule.attempts} attempt(s)"
    for number in range(1, row.attempt):
        if number not in attempts or attempts[number].state not in ("failed", "lost"):
            return f"attempt {number} was followed by another, and neither failed nor was lost"
    for number, attempt in attempts.items():
        its_own = [body for body in bodies if body.attempt == number]
        if its_own and attempt.worker not in {body.worker for body in its_own}:
            return f"attempt {number} ran on {its_own[0].worker}, not on {attempt.worker}"
        ending = {"succeeded": "returned", "failed": "raised"}.get(attempt.state)
        if ending and ending not in {body.outcome for body in its_own}:
            return f"attempt {number} {attempt.state}, and no end line says that its body {ending}"
        if attempt.state == "lost" and not (attempt.started and excuses.worker_died(evidence, attempt)):
            return f"attempt {number} is lost, and nothing killed {attempt.worker} while it ran"
    return None


def _ran(row, rule, evidence):
    if not any((attempt.number, attempt.state) == (row.attempt, row.state) for attempt in row.attempts):
        return "its last attempt did not end that way"
    if row.state != "succeeded" and row.attempt < rule.attempts:
        return f"its job allows {rule.attempts} attempts"
    return None


def _sent(row, rule, evidence):
    if not evidence.plain_messages(row.id, row.attempt):
        return "it never went out plain"
    if any(body.is_claimed and body.attempt == row.attempt for body in evidence.bodies_of_run[row.id]):
        return "a worker claimed it"
    return None


def _skipped(row, rule, evidence):
    if row.trigger != "schedule" or rule.overlap not in ("skip", "queue") or row.attempts:
        return "it is not a run that may be skipped"
    # A plain run holds no lock until it is claimed, and may be skipped then.
    moment = row.finished if evidence.plain_messages(row.id, row.attempt) else row.created
    in_the_way = [
        other
        for other in evidence.rows_of_job[row.job]
        if other is not row
        and (other.state != "skipped" or evidence.plain_messages(other.id, other.attempt))
        and other.missed_until is None
        and other.created <= moment + _CLOCKS
        and (other.finished is None or _was_unfinished(other, moment, evidence))
    ]
    if len(in_the_way) < (rule.limit if rule.overlap == "queue" else 1):
        return f"{len(in_the_way)} run(s) of its job were unfinished"
    if not any(other.id in (row.reason or "") for other in in_the_way):
        return f"its reason names no run that was unfinished: {row.reason}"
    return None


def _was_unfinished(row, moment, evidence):
    return row.finished >= moment or excuses.written_by(evidence, row) >= moment


def _missed(row, rule, evidence):
    if row.trigger != "schedule" or row.attempts:
        return "it is not a run that may be missed"
    instants = instants_of(row, rule)
    for body in evidence.bodies:
        if body.job == row.job and body.trigger == "schedule" and body.instant in instants:
            return f"its instant {body.instant:.0f} ran, as {body.run}"
    pauses = evidence.edits_of(row.job, "pause")
    if any(pause.asked - _CLOCKS <= row.created <= pause.done + _CLOCKS for pause in pauses) and (
        "paused" in (row.reason or "")
    ):
        return None
    if rule.catch_up == "all" and (row.finished - instants[-1]) / rule.period < rule.limit:
        return "its job catches up on every instant"
    if rule.catch_up == "latest" and row.finished < instants[-1] + rule.period - _CLOCKS:
        return "it was the latest instant, on which its job catches up"
    if row.finished - instants[-1] < evidence.grace - _CLOCKS:
        return "it was late by less than the grace"
    for instant in instants:
        if not excuses.scheduling_was_down(evidence, instant, row.finished):
            return f"scheduling was not down after {instant:.0f}"
    if not excuses.scheduling_was_down(evidence, instants[0], instants[0] + evidence.grace):
        return f"scheduling was not down within the grace of {instants[0]:.0f}"
    return None


def _cancelled(row, rule, evidence):
    if rule.overlap != "replace":
        return "nothing cancels the runs of its job"
    for other in evidence.rows_of_job[row.job]:
        is_later = (
            other.id != row.id and other.trigger == "schedule" and other.created > row.created - _CLOCKS
        )
        if is_later and _was_unfinished(row, other.created, evidence):
            return None
    return "no instant came to replace it"


_BY_STATE = {
    "succeeded": _ran,
    "failed": _ran,
    "lost": _ran,
    "sent": _sent,
    "skipped": _skipped,
    "missed": _missed,
    "cancelled": _cancelled,
}
