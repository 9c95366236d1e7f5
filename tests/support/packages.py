"""Packages that cannot share the venv, each list of them in a folder of its own."""

import fcntl
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

ROOT = Path(__file__).parents[2]
PEERS = ROOT / "tests/sources/importers/peers.txt"


def folder_with(wanted):
    """Install a requirements file without dependencies, once, and return the folder for PYTHONPATH."""
    folder = ROOT / "build" / f"{wanted.stem}-{sha256(wanted.read_bytes()).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # pytest's workers share the folder
        if not (folder / "installed").exists():
            install = ["pip", "install", "--quiet", "--no-deps", "--upgrade", "--target", folder]
            subprocess.run([sys.executable, "-m", *install, "-r", wanted], check=True, timeout=150)
            (folder / "installed").touch()
    return folder
