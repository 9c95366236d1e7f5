"""Random canvases, and what a plain recursive reading of one says must happen."""

from dataclasses import dataclass, field
from hashlib import md5


def result_of(name, args):
    return md5(repr((name, args)).encode()).hexdigest()[:8]


class Canvases:
    """Makes canvases whose steps have unique names. Those in `replacements` replace themselves."""

    def __init__(self, random):
        self._random = random
        self._count = 0
        self.replacements = {}

    def part(self, depth, in_group=False):
        random = self._random
        kind = random.choice(["task", "chain", "group", "chain", "group"]) if depth else "task"
        if kind == "task":
            part = self.step()
            if depth and random.random() < 0.6:
                self.replacements[part["kwargs"]["name"]] = self.part(depth - 1)
        else:
            size = random.randint(kind == "chain", 3)
            part = {kind: [self.part(depth - 1, kind == "group") for _ in range(size)]}
        if not (in_group and kind == "group"):
            if random.random() < 0.1:
                part["link"] = [self.part(min(depth, 1))]
            if random.random() < 0.15:
                part["link_error"] = [{**self.step("errback"), "immutable": True}]
        return part

    def step(self, task="work"):
        self._count += 1
        step = {"task": task, "kwargs": {"name": f"{task}{self._count}"}}
        return {**step, "immutable": True} if self._random.random() < 0.2 else step


@dataclass
class Expected:
    """What each step gets and needs, if all succeed, and which steps each errback is sure to watch."""

    replacements: dict
    args: dict = field(default_factory=dict)
    needs: dict = field(default_factory=dict)
    watches: dict = field(default_factory=dict)

    def evaluate(self, part, given=(), needs=frozenset()):
        """Return the part's result, and the steps that whatever follows it needs."""
        if "chain" in part:
            done = needs
            for member in part["chain"]:
                result, done = self.evaluate(member, given, done)
                given = (result,)
        elif "group" in part:
            result, done = [], needs
            for member in part["group"]:
                value, own = self.evaluate(member, given, needs)
                result, done = result + (value if "group" in member else [value]), done | own
        else:
            name = part["kwargs"]["name"]
            self.args[name], self.needs[name] = [] if part.get("immutable") else list(given), needs
            result, done = result_of(name, self.args[name]), needs | {name}
            if name in self.replacements:
                before = set(self.args)
                result, _ = self.evaluate(self.replacements[name], (), needs)
                done |= self.args.keys() - before
        for link in part.get("link", ()):
            self.evaluate(link, (result,), done)
        for errback in part.get("link_error", ()):
            self.watches[errback["kwargs"]["name"]] = done - needs, done
        return result, done
