"""The figures on disk: case, then subject, then measure, then a list of samples."""

import json
import os
import platform
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parent.parent
PACKAGES = ("celery", "celery-redbeat", "django-celery-beat", "sqlalchemy-celery-beat")


class Place(NamedTuple):
    results: Path
    page: Path


OFFICIAL = Place(ROOT / "benchmarks/results.json", ROOT / "docs/performance.md")
SCRATCH = Place(ROOT / "benchmarks/quick/results.json", ROOT / "benchmarks/quick/performance.md")


class Results:
    def __init__(self, path):
        self._path = path

    def load(self):
        return json.loads(self._path.read_text()) if self._path.exists() else {}

    def save(self, case, subject, figures, scale, servers):
        """Replace one subject's figures. Those taken at another size or elsewhere no longer compare."""
        cases, setting = self.load(), {"scale": scale, "machine": describe_machine()}
        if any(cases.get(case, {}).get(key) != value for key, value in setting.items()):
            cases[case] = {**setting, "versions": {}, "subjects": {}}
        installed = {each.name.replace("_", "-"): each for each in distributions()}
        cases[case]["versions"] |= {name: installed[name].version for name in PACKAGES if name in installed}
        cases[case]["versions"] |= servers
        cases[case]["subjects"][subject] = figures
        self._path.parent.mkdir(exist_ok=True)
        self._path.write_text(json.dumps(cases, indent=1) + "\n")


def describe_machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return (
        f"{os.cpu_count()} cores of {next(models, platform.machine())}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}"
    )
