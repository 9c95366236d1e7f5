"""Signalling a group leader together with everything it started."""

import os
import signal
from contextlib import suppress

import psutil


def is_live(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def members(leader):
    """The leader's group, which keeps orphans, and its descendants: PostgreSQL's and Erlang's leave it."""
    if not leader.is_running() and psutil.pid_exists(leader.pid):
        return []  # The id now belongs to a stranger.
    found = {}
    with suppress(psutil.NoSuchProcess):
        found = {process.pid: process for process in [leader, *leader.children(recursive=True)]}
    for pid in psutil.pids():
        with suppress(OSError, psutil.NoSuchProcess):
            if os.getpgid(pid) == leader.pid:
                found.setdefault(pid, psutil.Process(pid))
    return [process for process in found.values() if is_live(process)]


def send(processes, sig):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(sig)


def freeze(leader):
    """Stop every member, including those forked meanwhile, and return them."""
    frozen = []
    while fresh := [process for process in members(leader) if process not in frozen]:
        send(fresh, signal.SIGSTOP)
        frozen += fresh
    return frozen


def kill(leader):
    # Frozen first, so that no member sees another die and reacts.
    doomed = freeze(leader)
    send(doomed, signal.SIGKILL)
    return doomed
