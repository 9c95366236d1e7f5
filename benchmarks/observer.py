"""What has arrived at a cluster's broker. Each job passes its own name as its first argument."""

from collections import defaultdict

from tests.support.waiting import wait_for


class Observer:
    def __init__(self, cluster):
        self._path, self._offset = cluster.folder / "arrivals", 0
        self._arrivals = defaultdict(list)
        stamper = cluster.spawn(
            "stamper", "-m", "benchmarks.stamper", cluster.broker_url, stdout_path=self._path
        )
        stamper.wait_for_log("ready")

    def arrivals(self):
        """The arrival times, by name."""
        with self._path.open("rb") as file:
            file.seek(self._offset)
            *whole_lines, _ = file.read().split(b"\n")
        for line in whole_lines:
            self._offset += len(line) + 1
            stamp, *names = line.decode().split()
            for name in names:
                self._arrivals[name].append(float(stamp))
        return self._arrivals

    def times(self, name):
        return self.arrivals().get(name, [])

    def first(self, name, after=0.0, timeout=60):
        """Wait for a message that arrives later than `after`, and return when it did."""
        return wait_for(lambda: next((t for t in self.times(name) if t > after), None), name, timeout)
