"""Which faults can explain what. A storm always has some fault under way, so each excuse is narrow."""

from itertools import product

RECOVERY = 3  # seconds for clients to notice that a server is back
_TAKES_DOWN = ("stop", "kill", "cut", "lock", "alarm")


def meets(harm, start, end):
    return harm.began <= end and start <= harm.healed + RECOVERY


def _stops_database(harm, evidence):
    return harm.target == "database" or (evidence.has_one_writer and harm.action == "freeze")


def scheduling_was_down(evidence, start, end):
    """Whether the database, the broker or every beat at once was out at some time in this span."""
    harms = [harm for harm in evidence.harms if meets(harm, start, end)]
    for harm in harms:
        if _stops_database(harm, evidence) or (harm.target == "broker" and harm.action in _TAKES_DOWN):
            return True
    one_of_each = product(*([harm for harm in harms if harm.target == beat] for beat in evidence.beats))
    return any(
        each and max(harm.began for harm in each) <= min(harm.healed for harm in each) + RECOVERY
        for each in one_of_each
    )


def worker_died(evidence, attempt):
    """A freeze is no death, and nor is a warm stop, unless the database could not take the outcome."""
    for harm in evidence.harms:
        if harm.target != attempt.worker or harm.began > attempt.finished or harm.healed < attempt.started:
            continue
        if harm.action in ("kill", "kill-child"):
            return True
        outages = (other for other in evidence.harms if _stops_database(other, evidence))
        if harm.action == "stop" and any(meets(other, harm.began, harm.healed) for other in outages):
            return True
    return False


def written_by(evidence, row):
    """The latest time at which the row's outcome can have reached the database."""
    moment = row.finished + 1
    is_green = any(attempt.worker in evidence.green_workers for attempt in row.attempts)
    for harm in sorted(evidence.harms, key=lambda harm: harm.began):
        if harm.began > moment:
            break
        # A frozen process may hold a row that the outcome needs.
        if harm.target == "database" or harm.action == "freeze":
            moment = max(moment, harm.healed + RECOVERY)
        # Celery stalls every greenlet between its tries to reconnect, which come ever more slowly.
        elif is_green and harm.target == "broker" and harm.action in _TAKES_DOWN:
            moment = max(moment, harm.healed + (harm.healed - harm.began) + RECOVERY)
    return moment
