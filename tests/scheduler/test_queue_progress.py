import random
from collections import deque

import pytest

from celery_tempus.scheduler.queue_progress import QueueProgress
from tests.support.driver import at


class World:
    """A first-in, first-out queue, and workers whose reports lag behind what they have received."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lane, self.queue, self.time = QueueProgress(), deque(), 0
        self.received, self.reports = {}, {}
        self.hire()

    def now(self):
        self.time += 1
        return at(self.time)

    def hire(self):
        name, count = f"worker{self.time}", self.random.randrange(100)
        self.received[name], self.reports[name] = count, (self.now(), count)

    def fire(self):
        if len(self.received) > 1:
            name = self.random.choice(list(self.received))
            del self.received[name], self.reports[name]

    def send(self, count=None):
        self.queue.extend(self.now() for _ in range(count or self.random.randint(1, 8)))

    def deliver(self, count=None):
        for _ in range(min(count or self.random.randint(1, 8), len(self.queue))):
            self.queue.popleft()
            self.received[self.random.choice(list(self.received))] += 1

    def purge(self):
        self.queue.clear()

    def report(self, name=None):
        name = name or self.random.choice(list(self.received))
        self.reports[name] = self.now(), self.received[name]

    def observe(self):
        counts = {name: count for name, (_, count) in self.reports.items()}
        self.lane.hear(counts, as_of=min(seen_at for seen_at, _ in self.reports.values()))
        self.lane.look(self.now(), len(self.queue))
        if self.lane.drained_to and self.queue:
            assert self.queue[0] >= self.lane.drained_to, "a message that is still there counts as gone"

    def storm(self, steps):
        weights = {self.send: 20, self.deliver: 20, self.report: 30, self.observe: 20}
        weights |= {self.hire: 1, self.fire: 2, self.purge: 0.5}
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            step()

    def flow(self, count):
        self.send(count)
        self.deliver(count)
        for name in self.received:
            self.report(name)
        self.observe()


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_a_lane_is_never_ahead_of_its_queue_and_catches_up_with_a_busy_one(first_seed):
    for seed in range(first_seed, first_seed + 50):
        world = World(seed)
        world.storm(1000)
        world.send(10)
        calm_since = world.now()
        for _ in range(len(world.queue) // 5 + 4):
            world.flow(5)
        assert world.queue
        assert world.lane.drained_to >= calm_since, f"seed {seed}"


def test_a_backlog_that_grows_for_thousands_of_passes_is_still_followed_to_its_end():
    world = World(0)
    for _ in range(2000):
        world.send(2)
        world.flow(1)
    grown_at = world.now()
    for _ in range(len(world.queue) // 10 + 4):
        world.flow(10)
    assert world.lane.drained_to >= grown_at
