"""Waiting on a condition instead of sleeping."""

import time


def wait_for(condition, what="", timeout=30):
    """Poll `condition` and return its first truthy value."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what or 'a condition'}; last saw {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
