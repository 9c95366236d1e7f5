"""Whether the jobs that share a limit have kept to it."""

from tests.chaos import excuses
from tests.chaos.records import LIMITED_AT_ONCE, LIMITED_STARTS, LIMITED_WINDOW, Violation

_CLAIM_TO_BODY = 1  # seconds, on a machine that the storm keeps busy


def violations(evidence):
    jobs = {job for job, rule in evidence.rules.items() if rule.is_limited}
    bodies = sorted((body for body in evidence.bodies if body.job in jobs), key=lambda body: body.began)
    for position, body in enumerate(bodies):
        others = [other.run for other in bodies[:position] if other.last_seen > body.began]
        if len(others) >= LIMITED_AT_ONCE:
            yield Violation("overlaps", f"limited run {body.run} began at {body.began:.3f}, beside {others}")
    for first, last in zip(bodies, bodies[LIMITED_STARTS:], strict=False):
        if last.began - first.began < LIMITED_WINDOW - _CLAIM_TO_BODY and not _was_held_up(
            evidence, first, last
        ):
            yield Violation(
                "overlaps", f"too many limited runs began from {first.began:.3f} to {last.began:.3f}"
            )
    for message in evidence.messages:
        row = evidence.row_by_id.get(message.run)
        if row and row.job in jobs and not message.is_sealed:
            yield Violation("unsealed", f"limited run {row.id} went out plain at {message.time:.3f}")


def _was_held_up(evidence, first, last):
    """Whether a fault can have come between a claim and its body."""
    harms = (harm for harm in evidence.harms if harm.action == "freeze" or harm.target == "database")
    return any(excuses.meets(harm, first.began, last.began) for harm in harms)
