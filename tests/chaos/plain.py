"""What may happen to a plain message, which any worker runs. Nothing here excuses a sealed one."""

from itertools import pairwise
from math import inf

from tests.chaos.excuses import meets

_NOTICING = 8  # seconds from a look at a queue to a publish that rests on it, by a beat that may be frozen
_RECORDING = 2  # from a publish to its record
_HELD = 15  # that a worker may hold a message while later ones start
_ENDS_A_WORKER = ("kill", "kill-child", "stop")


def had_cause(evidence, message):
    """Whether a stranger came to its queue, or a sealed message vanished twice, since it was last tracked."""
    resets = evidence.tracked_again.get(message.queue, ())
    start = max((moment for moment in resets if moment < message.time - _NOTICING), default=-inf)
    if any(_is_stranger(harm, message) and meets(harm, start, message.time) for harm in evidence.harms):
        return True
    return any(
        second.queue == message.queue and second.time < message.time and start <= noticed
        for second, noticed in _vanished_twice(evidence)
    )


def _vanished_twice(evidence):
    """The sealed messages that faults can have taken, but for each attempt's first, and until when."""
    for messages in evidence.messages_of_attempt.values():
        if len(messages) < 2:
            continue
        row = evidence.row_by_id.get(messages[0].run)
        ends = [*(message.time for message in messages[1:]), (row and row.finished) or inf]
        taken = [
            (message, end)
            for message, end in zip(messages, ends, strict=True)
            if message.is_sealed
            and any(
                (_is_stranger(harm, message) or _takes_messages(evidence, harm))
                and meets(harm, message.time, end)
                for harm in evidence.harms
            )
        ]
        yield from taken[1:]


def may_be_lost(evidence, message):
    """Whether a fault struck the broker or a worker before its queue had moved on."""
    later = (
        body.began
        for body in evidence.bodies
        if (its_own := evidence.messages_of_attempt.get((body.run, body.attempt)))
        and its_own[0].queue == message.queue
        and its_own[0].time > message.time
    )
    end = min(later, default=inf) + _HELD
    return any(_takes_messages(evidence, harm) and meets(harm, message.time, end) for harm in evidence.harms)


def may_repeat(evidence, bodies):
    """Whether stock beat and stock workers would have started one attempt this often too."""
    first = bodies[0]
    if any(body.run != first.run for body in bodies) or sum(body.is_claimed for body in bodies) > 1:
        return False
    messages = evidence.plain_messages(first.run, first.attempt)
    if not messages:
        return False
    unrecorded = 0 if evidence.keeps_notes else sum(_sender_died(evidence, each) for each in messages)
    redelivered = sum(
        later.is_redelivered
        and any(
            _takes_messages(evidence, harm) and meets(harm, earlier.began, later.began)
            for harm in evidence.harms
        )
        for earlier, later in pairwise(sorted(bodies, key=lambda body: body.began))
    )
    # What follows an unrecorded message may be sealed, if its queue is tracked by then.
    copies = sum(
        each.time >= messages[0].time for each in evidence.messages_of_attempt[first.run, first.attempt]
    )
    return len(bodies) <= min(copies, 1 + unrecorded) + redelivered


def _sender_died(evidence, message):
    """A beat that is frozen for longer than its lease is dead to the others."""
    return any(
        harm.target == message.sender
        and harm.action in ("kill", "freeze")
        and harm.began - _RECORDING
        <= message.time
        <= (harm.healed if harm.action == "freeze" else harm.began + 1)
        for harm in evidence.harms
    )


def _is_stranger(harm, message):
    return (harm.action, harm.target) == ("stranger", message.queue)


def _takes_messages(evidence, harm):
    if harm.target == "broker":
        return harm.action != "repeat"
    return harm.action in _ENDS_A_WORKER and harm.target not in ("database", *evidence.beats)
