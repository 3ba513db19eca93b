"""What the families of successes out of trials share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.rows import Rows
from posterity.core.spec import whole_number
from posterity.models.regression.families.parts.links import Linked
from posterity.numerics.arrays import Array


@dataclass(frozen=True)
class Successes(Linked):
    """`trials` names a column, or is one number for all rows.

    The compiled log-likelihood leaves out the binomial coefficient.
    """

    trials: str | int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trials is None:
            raise InputError(
                f"The {self.name} family needs the trials: families.{type(self).__name__}"
                '(trials="n") names their column (--set trials=n). For one trial a row, use the '
                "bernoulli family."
            )
        if not isinstance(self.trials, str):
            self._store(trials=whole_number("trials, unless it names a column,", self.trials))

    @property
    def known(self) -> dict[str, Any]:
        trials = float(self.trials) if isinstance(self.trials, int) else self.trials
        return {"trials": trials, **super().known}

    def _trials(self, rows: Rows) -> Any:
        return rows.named.get("trials", self.trials)

    def unusable(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        trials = np.broadcast_to(self._trials(rows), len(rows))
        yield (trials < 0) | (trials % 1 > 0), "The trials must be whole counts. Correct the cell."

    def impossible(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        cause = (
            f"The {self.name} family needs counts of successes. For a proportion, give the count "
            "behind it, or use the beta family if there is none."
        )
        yield (rows.response < 0) | (rows.response % 1 > 0), cause
        cause = "The successes exceed the trials, which must count successes and failures."
        yield rows.response > self._trials(rows), cause

    def description(self, layout: Layout) -> tuple[str, ...]:
        return (f"Coefficients raise {self.scale_name} of a success.",)

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        share = (rows.response + 0.5) / (self._trials(rows) + 1)
        return self.linked(share), (self._trials(rows) + 1) * share * (1 - share)

    def open_sides(self, rows: Rows) -> Array:
        y, trials = rows.response, self._trials(rows)
        return np.where(trials == 0, np.nan, 1.0 * (y == trials) - (y == 0))

    def constant(self, rows: Rows) -> float:
        y, trials = rows.response, self._trials(rows)
        return -float(rows.total(special.betaln(y + 1, trials - y + 1) + np.log1p(trials)))
