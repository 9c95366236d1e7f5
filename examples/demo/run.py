"""Start beat, a worker and Flower on shop.py, with no server, and show the runs as they happen."""

import argparse
import math
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from rich.console import Console
from rich.live import Live
from table import newest_runs, runs_table

COMMANDS = {
    "worker": ["worker", "--loglevel=info", "--concurrency=4", "--without-mingle", "--without-gossip"],
    "beat": ["beat", "--loglevel=info", "-S", "celery_tempus.Scheduler"],
}


def console_command():
    """Flower's command and the tab's address. It has a login, without which the tab is read-only."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    login = f"demo:{secrets.token_hex(6)}"
    command = ["flower", "--address=127.0.0.1", f"--port={port}", f"--basic_auth={login}"]
    return command, f"http://{login}@127.0.0.1:{port}/tempus"


def start(name, command):
    paths = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    with open(f"{name}.log", "wb") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "celery", "-A", "shop", *command],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(paths)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C reaches only this script, which stops them in order.
        )


def stop(process):
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(timeout=15)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def watch(tempus, processes, should_stop, console):
    """Show the runs until it is time to stop. Returns the name of a process that died, if one did."""
    with Live(console=console, transient=True, auto_refresh=False) as live:
        while not should_stop():
            for name, process in processes.items():
                if process.poll() is not None:
                    return name
            runs = newest_runs(tempus, max(console.height - 10, 5))
            live.update(runs_table(runs, "Ctrl-C stops the demo"), refresh=True)
            time.sleep(0.2)
    return None


def demo(seconds):
    from shop import app, tempus  # Only now that the working directory is the temporary one.

    received = []
    for sig in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(sig, lambda number, frame: received.append(number))

    # Beat and the worker would collide if both created the broker's tables.
    with app.connection_for_write() as connection:
        app.amqp.queues["celery"](connection.default_channel).declare()

    console = Console()
    with ExitStack() as running:
        processes = {}
        flower, address = console_command()
        for name, command in {**COMMANDS, "flower": flower}.items():
            processes[name] = start(name, command)
            running.callback(stop, processes[name])
        print(f"Started beat, a worker and Flower in {Path.cwd()}")
        print(f"The console is at {address}", flush=True)
        deadline = time.monotonic() + seconds
        dead = watch(tempus, processes, lambda: received or time.monotonic() > deadline, console)
        print("Stopping...", flush=True)

    if dead:
        log = Path(f"{dead}.log").read_text(errors="replace")
        sys.exit(f"{log}\n{dead} exited with {processes[dead].returncode}; its log is above.")
    console.print(runs_table(newest_runs(tempus, 20)))
    tempus.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    seconds = parser.parse_args().seconds

    # These would send the demo's jobs to a real broker or store.
    for name in [name for name in os.environ if name.startswith(("CELERY_", "TEMPUS_", "FLOWER_"))]:
        del os.environ[name]

    with tempfile.TemporaryDirectory(prefix="tempus-demo-") as folder:
        os.chdir(folder)
        demo(seconds)


if __name__ == "__main__":
    main()
