"""Earlier releases, taken from the repository's history."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "e721cec"
NO_HISTORY = "The repository's history is absent"


def unpack(commit, folder):
    """Put the package as of that commit into the folder, or skip the test."""
    git = ["git", "-C", ROOT]
    if subprocess.run([*git, "cat-file", "-e", f"{commit}^{{commit}}"], capture_output=True).returncode:
        pytest.skip(f"{NO_HISTORY}: there is no commit {commit} here. Try `git fetch --unshallow`.")
    archive = folder / "release.zip"
    subprocess.run([*git, "archive", "-o", archive, commit, "celery_tempus"], check=True)
    shutil.unpack_archive(archive, folder)
    return folder
