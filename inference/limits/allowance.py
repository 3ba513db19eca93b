"""How much more work `auto` may do. It is estimated from sizes, so one seed gives one answer."""

import math
from dataclasses import dataclass

from posterity.core.checks import Check

_PLAIN_RUNS = 1.8


def out_of_time(consequence: str) -> Check:
    advice = f"The time ran out, so {consequence}. Give Auto more seconds."
    return Check.at_least("methods finished", 0, 1, advice)


class SpentError(Exception):
    """The work would pass its allowance."""


@dataclass
class Allowance:
    """`seconds`, plus nearly twice the time of a `plain_run` of `pm.sample` once that is known."""

    seconds: float = math.inf
    plain_run: float = 0.0
    spent: float = 0.0
    each_draw: float = 0.0
    """The seconds that the latest chains took for a draw."""

    @property
    def _left(self) -> float:
        return self.seconds + _PLAIN_RUNS * self.plain_run - self.spent

    @property
    def draws_left(self) -> float:
        return self._left / self.each_draw if self.each_draw else math.inf

    def covers(self, seconds: float) -> bool:
        return seconds <= self._left

    def spend(self, seconds: float) -> None:
        if not self.covers(seconds):
            raise SpentError
        self.spent += seconds
