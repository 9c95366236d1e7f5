import re

import pytest

from tests.chaos.__main__ import main
from tests.chaos.faults import kinds_for
from tests.support.servers import MissingBinary


@pytest.fixture
def storm(tmp_path, capsys):
    """`storm(arguments)`: the exit code, the printed counts and all that was printed."""

    def run(arguments):
        try:
            code = main([*arguments.split(), "--folder", str(tmp_path)])
        except MissingBinary as error:
            pytest.skip(str(error))
        output = capsys.readouterr().out
        counts = {name: int(count) for name, count in re.findall(r"^([a-z ]+): +(\d+)", output, re.MULTILINE)}
        return code, counts, output

    return run


@pytest.mark.timeout(600)
def test_a_storm_with_every_kind_of_fault_loses_and_doubles_nothing(storm):
    kinds = kinds_for("postgresql", "redis")
    code, counts, output = storm(f"--database postgresql --broker redis --faults {len(kinds)} --pace 1")
    assert code == 0, output
    assert all(f" {kind}: " in output for kind in kinds)
    assert counts["instants expected"] > 0
    assert counts["bodies started"] > 0
    assert re.search(r"^workflows:.*succeeded", output, re.MULTILINE)


@pytest.mark.parametrize(
    ("safeguard", "fault"),
    [("claim", "repeat-messages"), ("unique-key", "backfill"), ("sealing", "silent-plain-worker")],
)
def test_the_storm_fails_without_a_safeguard(storm, safeguard, fault):
    code, counts, output = storm(
        f"--database sqlite --faults 2 --pace 0.5 --only {fault} --without {safeguard}"
    )
    assert code == 1, output
    assert counts["doubled"] > 0, output
