"""How much more work `auto` may do. It is estimated from sizes, so one seed gives one answer."""

import math
from dataclasses import dataclass

_PLAIN_RUNS = 1.8


class SpentError(Exception):
    """The work would pass its allowance."""


@dataclass
class Allowance:
    """`seconds`, plus nearly twice the time of a `plain_run` of `pm.sample` once that is known."""

    seconds: float = math.inf
    plain_run: float = 0.0
    spent: float = 0.0

    def covers(self, seconds: float) -> bool:
        return self.spent + seconds <= self.seconds + _PLAIN_RUNS * self.plain_run

    def spend(self, seconds: float) -> None:
        if not self.covers(seconds):
            raise SpentError
        self.spent += seconds
