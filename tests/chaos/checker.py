"""Judges a storm from its ledger, its schedule and its rows. It imports nothing from the product."""

from math import ceil, floor

from tests.chaos import limits, plain, workflows
from tests.chaos.records import FOR_AN_INSTANT, UNFINISHED, Violation, grouped
from tests.chaos.truth import instants_of, why_untrue

KINDS = ("lost", "doubled", "overlaps", "unfinished", "untrue", "unsealed")


def check(evidence):
    untrue = {row.id: why for row in evidence.rows if (why := why_untrue(row, evidence))}
    return [
        *_lost_instants(evidence, untrue),
        *_lost_requests(evidence),
        *_lost_messages(evidence),
        *_doubled(evidence),
        *_overlaps(evidence),
        *limits.violations(evidence),
        *workflows.violations(evidence),
        *(Violation("unfinished", _name(row)) for row in evidence.rows if row.state in UNFINISHED),
        *(Violation("untrue", f"{_name(evidence.row_by_id[run])}: {why}") for run, why in untrue.items()),
        *_bodies_without_rows(evidence),
        *_unsealed(evidence),
    ]


def expected_instants(evidence):
    """Every (job, instant) at which the job was certainly not paused."""
    return [
        (job, step * rule.period)
        for job, rule in evidence.rules.items()
        if rule.period
        for resume, pause in evidence.active_spans(job)
        for step in range(floor(resume.done / rule.period) + 1, ceil(pause.asked / rule.period))
    ]


def _name(row):
    return f"{row.job} at {row.instant:.0f} ({row.trigger} run {row.id}, attempt {row.attempt}, {row.state})"


def _lost_instants(evidence, untrue):
    told = {(body.job, body.instant) for body in evidence.bodies if body.trigger in FOR_AN_INSTANT}
    for row in evidence.rows:
        if row.trigger in FOR_AN_INSTANT and row.state not in UNFINISHED and row.id not in untrue:
            told.update((row.job, instant) for instant in instants_of(row, evidence.rules[row.job]))
    for job, instant in expected_instants(evidence):
        if (job, instant) not in told:
            yield Violation("lost", f"{job} at {instant} has no ledger line, and no true row says why")


def _lost_requests(evidence):
    for edit in evidence.edits:
        if edit.action == "run" and edit.value not in evidence.row_by_id:
            yield Violation("lost", f"run {edit.value} of {edit.job} was accepted and has no row")
    children = {(row.parent, row.job) for row in evidence.rows if row.trigger == "link"}
    for row in evidence.rows:
        rule = evidence.rules[row.job]
        linked = {"succeeded": rule.on_success, "failed": rule.on_failure, "lost": rule.on_failure}
        if (job := linked.get(row.state)) and (row.id, job) not in children:
            yield Violation("lost", f"no run of {job} followed {_name(row)}")


def _lost_messages(evidence):
    for row in evidence.rows:
        messages = evidence.plain_messages(row.id, row.attempt) if row.state == "sent" else []
        has_run = any(body.attempt == row.attempt for body in evidence.bodies_of_run[row.id])
        if messages and not has_run and not plain.may_be_lost(evidence, messages[-1]):
            yield Violation("lost", f"{_name(row)} never ran, and no fault can have taken its message")


def _doubled(evidence):
    def occasion(body):
        if body.trigger in FOR_AN_INSTANT:
            return f"{body.job} at {body.instant:.0f}, attempt {body.attempt}"
        row = evidence.row_by_id.get(body.run)
        cause = f"after {row.parent}" if row and row.parent else f"as run {body.run}"
        return f"{body.job} {cause}, attempt {body.attempt}"

    for name, bodies in grouped(evidence.bodies, occasion).items():
        if len(bodies) > 1 and not plain.may_repeat(evidence, bodies):
            starts = "; ".join(f"run {body.run} on {body.worker} at {body.began:.3f}" for body in bodies)
            yield Violation("doubled", f"{name} started {len(bodies)} times: {starts}")


def _overlaps(evidence):
    claimed = (body for body in evidence.bodies if body.is_claimed)  # only a claim holds a lock
    for job, bodies in grouped(claimed, lambda body: body.job).items():
        if evidence.rules[job].overlap == "allow":
            continue
        longest, *later = sorted(bodies, key=lambda body: body.began)
        for body in later:
            if body.began < longest.last_seen:
                yield Violation(
                    "overlaps",
                    f"{job}: run {body.run} began on {body.worker} at {body.began:.3f}, and run "
                    f"{longest.run} went on until {longest.last_seen:.3f} on {longest.worker}",
                )
            longest = max(longest, body, key=lambda body: body.last_seen)


def _bodies_without_rows(evidence):
    for body in evidence.bodies:
        if body.run not in evidence.row_by_id:
            yield Violation("untrue", f"run {body.run} of {body.job} started and has no row")


def _unsealed(evidence):
    """A plain message is excused much, so it needs a cause itself."""
    for message in evidence.messages:
        if not message.is_sealed and not plain.had_cause(evidence, message):
            text = f"run {message.run} went out plain at {message.time:.3f}, on tracked {message.queue!r}"
            yield Violation("unsealed", text)
