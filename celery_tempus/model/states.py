"""Every legal change of a run's state. `engine/runs/transitions.py` makes them, and refuses any other."""

from __future__ import annotations

from enum import Enum

NEW = "new"  # not a state: the run has no row yet


class IllegalTransition(Exception):
    """A bug in Tempus: code tried a change of state that the table does not have."""


class Transition(Enum):
    """Each line has the states before, the states after, and when it happens."""

    # A run gets its row.
    CREATE = NEW, "pending skipped missed", "It is planned or asked for, or is over before it began."
    CREATE_QUEUED = NEW, "queued", "Its caller publishes it, or a worker makes its missing row again."
    IMPORT = NEW, "failed timeout lost", "An exported dead letter is imported."
    TAKE_OVER = NEW, "succeeded", "A resumed workflow takes over a step that has succeeded."

    # The usual way.
    PUBLISH = "pending", "queued sent", "Its message is published: `queued` if sealed, `sent` if plain."
    CLAIM = "pending queued sent", "running", "A worker claims it, perhaps before the publish is recorded."
    START_WORKFLOW = "pending", "running", "The first of its steps starts."
    FINISH = "running", "succeeded failed timeout lost cancelled sent", "Its last attempt ends."

    # Back to the outbox.
    RETRY = "pending queued sent running lost", "pending", "An attempt failed, and another follows."
    SEND_AGAIN = "pending queued sent running", "pending", "Its body did not start; the attempt is the same."

    # It ends, and its body does not start.
    CANCEL = "pending queued sent running", "cancelled", "It is cancelled before its body starts."
    SKIP = "pending queued sent", "skipped missed", "Another run is in its way, or it is too late."
    GIVE_UP = (
        "pending queued sent running",
        "failed timeout lost skipped cancelled sent",
        "The broker or a worker refuses it, its retry cannot start, or no worker will report on it.",
    )

    # An ending turns out to be wrong.
    REPORT_LATE = (
        "lost pending queued",
        "succeeded failed timeout cancelled sent",
        "A worker that was taken for dead reports, and nothing has followed yet.",
    )
    CANCEL_TOO_LATE = "cancelled", "sent", "It was cancelled while its plain message was being published."

    def __init__(self, before: str, after: str, when: str) -> None:
        self.before, self.after, self.when = before.split(), after.split(), when

    __hash__ = object.__hash__  # quicker than Enum's, for the caches of statements

    def check(self, before: str, after: str) -> None:
        """Raise IllegalTransition unless this transition leads from the one state to the other."""
        if before not in self.before or after not in self.after:
            raise IllegalTransition(f"{self.name} does not take a run from {before} to {after}.")
