import pytest

from tests.scheduler.stepping import SteppedBeat


@pytest.fixture
def start_beat(cluster, cleanup):
    """`start_beat(entries, **conf)`: a replica in this process, which has taken its first steps."""

    def start(entries=None, on=cluster, name="shop", **conf):
        beat = SteppedBeat(on, entries or {}, conf, name)
        cleanup.callback(beat.stop)
        beat.work()
        return beat

    return start
