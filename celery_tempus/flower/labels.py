"""The words for states and the like. Each state has a sign too, so that none is told by colour alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

SIGNS = {
    "pending": "\u25cb",
    "queued": "\u25d4",
    "sent": "\u2197",
    "running": "\u25b8",
    "succeeded": "\u2713",
    "failed": "\u2715",
    "timeout": "!",
    "lost": "?",
    "skipped": "\u00bb",
    "missed": "\u2205",
    "cancelled": "\u2212",
}


@cache
def labels(_: Callable[[str], str]) -> dict[str, dict[str, str]]:
    return {
        "state": {
            "pending": _("pending"),
            "queued": _("queued"),
            "sent": _("sent"),
            "running": _("running"),
            "succeeded": _("succeeded"),
            "failed": _("failed"),
            "timeout": _("timeout"),
            "lost": _("lost"),
            "skipped": _("skipped"),
            "missed": _("missed"),
            "cancelled": _("cancelled"),
        },
        "trigger": {
            "schedule": _("by its schedule"),
            "link": _("by a link"),
            "manual": _("by hand"),
            "backfill": _("by a backfill"),
            "submit": _("by a submit"),
            "call": _("by a call"),
            "replay": _("by a replay"),
            "step": _("as a step"),
        },
        "job_status": {
            "active": _("active"),
            "paused": _("paused"),
            "ended": _("ended"),
            "failing": _("failing"),
            "broken": _("broken"),
        },
        "outcome": {
            "succeeded": _("succeeded"),
            "failed": _("failed"),
            "not_run": _("did not run"),
            "other": _("open or sent"),
        },
        "on": {
            "success": _("on success"),
            "failure": _("on failure"),
            "timeout": _("on timeout"),
            "always": _("always"),
        },
        "role": {"reader": _("reader"), "writer": _("writer"), "admin": _("administrator")},
        "problem": {
            "no_scheduler": _("No scheduler"),
            "database_read_only": _("The database is read-only"),
            "runs_late": _("Runs are late"),
            "runs_unclaimed": _("A queue is backed up"),
            "no_worker": _("A queue has no worker"),
            "clock_drift": _("A clock is off"),
            "not_sending": _("Beat sends nothing"),
            "beat_standing_by": _("A beat stands by"),
            "queue_untracked": _("A queue is not tracked"),
            "clock_jumped": _("The clock has gone back"),
            "job_refused": _("A declaration is refused"),
            "job_set_aside": _("A job is set aside"),
            "job_without_code": _("No beat has a job's code"),
            "job_failing": _("A job is failing"),
            "job_skipped": _("A job keeps being skipped"),
            "deadline_missed": _("A job missed its deadline"),
            "run_overdue": _("A run is past its timeout"),
        },
        "action": {
            "created": _("created"),
            "updated": _("edited"),
            "paused": _("paused"),
            "resumed": _("resumed"),
            "retired": _("retired"),
            "deleted": _("deleted"),
            "ran": _("ran now"),
            "submitted": _("submitted"),
            "backfilled": _("backfilled"),
            "cancelled": _("cancelled"),
            "replayed": _("replayed"),
            "discarded": _("discarded"),
            "imported": _("imported"),
            "project saved": _("saved the project"),
            "project deleted": _("deleted the project"),
            "member set": _("gave a role"),
            "member removed": _("removed a member"),
            "limit set": _("set a limit"),
            "limit reset": _("reset a limit"),
            "key created": _("made a key"),
            "key rotated": _("replaced a key"),
            "key revoked": _("ended a key"),
        },
    }
