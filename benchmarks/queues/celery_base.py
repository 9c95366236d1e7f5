"""What plain Celery and Tempus share: default settings, and a prefork worker."""

import os

from celery import Celery, chain, chord
from celery.signals import worker_ready

from benchmarks.queues import broker_url
from benchmarks.queues.stamps import stamp, wait_for_start


class CeleryQueue:
    def __init__(self, base=None, **conf):
        self.app = Celery("bench", broker=broker_url())
        self.app.conf.update(result_expires=None, **conf)
        options = {"base": base} if base else {}

        @self.app.task(name="noop", **options)
        def noop(number):
            stamp(number)

        @self.app.task(name="hand_on", **options)
        def hand_on(number, count):
            stamp(number)
            if number + 1 < count:
                hand_on.delay(number + 1, count)

        @self.app.task(name="part", ignore_result=False, **options)
        def part(number):
            return number

        @self.app.task(name="total", **options)
        def total(numbers):
            stamp(sum(numbers))

        self.noop, self.hand_on, self.part, self.total = noop, hand_on, part, total

    def work(self, concurrency):
        worker_ready.connect(lambda **_: wait_for_start(), weak=False)  # before its event loop runs
        options = ["-c", str(concurrency), "-n", f"worker{os.getpid()}@localhost"]
        self.app.worker_main(["worker", *options, "--without-mingle", "--without-gossip"])

    def call(self, numbers):
        for number in numbers:
            self.noop.delay(number)

    def chain(self, count):
        return chain(*(self.noop.si(number) for number in range(count)))

    def chord(self, count):
        return chord([self.part.s(number) for number in range(count)], self.total.s())
