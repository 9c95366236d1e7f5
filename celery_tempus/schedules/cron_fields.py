"""The grammar of a single cron field.

croniter's own parser is too lenient (`R` is random, `30-10` wraps) and misreads some ranges (`9-9`), and
its errors do not name the field. So fields are expanded here, and croniter is given plain lists.
"""

import re
from dataclasses import dataclass

_RANGE = re.compile(r"(?:\*|(?P<first>[a-z0-9]+)(?:-(?P<last>[a-z0-9]+))?)(?:/(?P<step>[0-9]+))?")


@dataclass(frozen=True)
class Field:
    """One of cron's fields, with its range and its names."""

    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    def error(self, problem: str) -> ValueError:
        return ValueError(f"in the {self.name} field, {problem}")

    def values(self, text: str) -> set[int]:
        """The values of a lower-case list of numbers, names, ranges and steps."""
        values = {value for item in text.split(",") for value in self._range(item)}
        return {value % 7 for value in values} if self is DAY_OF_WEEK else values

    def number(self, text: str) -> int:
        if text in self.names:
            return self.low + self.names.index(text)
        if text.isascii() and text.isdigit() and self.low <= int(text) <= self.high:
            return int(text)
        names = f" or a name from {self.names[0]} to {self.names[-1]}" if self.names else ""
        raise self.error(f"{text!r} is not a number from {self.low} to {self.high}{names}")

    def _range(self, item: str) -> range:
        match = _RANGE.fullmatch(item)
        if match is None:
            raise self.error(f"{item!r} is not a value, a range or a step" if item else "an item is empty")
        step = int(match["step"] or 1)
        if step == 0:
            raise self.error(f"the step of {item!r} is zero")
        first = self.number(match["first"]) if match["first"] else self.low
        if match["last"]:
            last = self.number(match["last"])
            if match["last"] == "sun" and first > 0:
                last = 7
        else:
            last = first if match["first"] and not match["step"] else self.high
        if last < first:
            raise self.error(f"the range {item!r} runs backwards")
        return range(first, last + 1, step)


SECOND = Field("second", 0, 59)
MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
DAY_OF_MONTH = Field("day of month", 1, 31)
MONTH = Field(
    "month", 1, 12, ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
)
DAY_OF_WEEK = Field("day of week", 0, 7, ("sun", "mon", "tue", "wed", "thu", "fri", "sat"))
