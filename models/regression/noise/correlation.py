"""What a kind of correlated noise is: N(0, R), where R⁻¹(θ) is fixed pieces times coefficients.

θ holds the sds, then a share from 0 to 1 for each correlation. A row's key is its series plus i
times its time, so keys sort by series and then by time.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import CallRows, Label, RandomTerm
from posterity.core.rows import NEW_LEVEL, Rows
from posterity.core.variables import Variable
from posterity.densities.space import Block
from posterity.models.common.noise import positive_variable
from posterity.models.regression.gaussian_term import Entries
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.priors.base import ScalarPrior, Support

type Dims = dict[str, Sequence[Label]]


class Conditional(NamedTuple):
    """The noise of the R rows `at` is Σ weights·known[places], plus N(0, variance)."""

    at: Array
    places: Array
    """(W, R)"""
    weights: Array
    """It broadcasts to (W, S, R)."""
    variance: Array


@struct
class Correlation(ABC):
    """`sd` and `corr` are the family's `noise_sd` and `noise_corr`."""

    data: Data
    sd: Any
    corr: Any

    copies: ClassVar[int] = 1
    slopes: ClassVar[Any] = None
    """For a long θ: `slopes(theta, constants, coefficients, by_coefficients, out)` writes the
    gradient of log|R⁻¹| − by_coefficients·coefficients. Without it, differences are taken."""

    # What each kind gives

    @staticmethod
    @abstractmethod
    def checked(corr: object) -> object:
        """A user's `noise_corr`."""

    @staticmethod
    @abstractmethod
    def learn(rows: CallRows) -> dict[str, Any]:
        """`spec.state`, from the fitted rows."""

    @abstractmethod
    def resolved(self) -> object:
        """`corr` or its default. It refuses data that this noise cannot describe."""

    @abstractmethod
    def times(self, values: Array) -> Array:
        """From the column's values to those in the keys."""

    @abstractmethod
    def label(self, value: float) -> str:
        """Of one of the column's values."""

    @property
    def dims(self) -> tuple[Dims, Dims]:
        """Of the sds and of the correlations."""
        return {}, {}

    @property
    def rows_by_sd(self) -> dict[str, Array]:
        """If there are several sds to infer: each one's name, and its rows' positions."""
        return {}

    @property
    @abstractmethod
    def shares(self) -> Sequence[ScalarPrior | float]: ...

    @abstractmethod
    def correlations(self, shares: Any, xp: Any) -> Any:
        """Both lie along the last axis. `xp` is NumPy or PyTensor."""

    @abstractmethod
    def log_density(self, pm: Any, noise: Any, theta: Any) -> Any:
        """The definition, for the fitted rows in the order of their keys."""

    @property
    @abstractmethod
    def pieces(self) -> Entries:
        """One triangle of R⁻¹, over those rows."""

    @property
    @abstractmethod
    def constants(self) -> Array: ...

    @staticmethod
    @abstractmethod
    def precision(theta: Array, constants: Array, coefficients: Array) -> float:
        """As `GaussianTerm.precision`, for R⁻¹."""

    @abstractmethod
    def start(self, residuals: Array) -> tuple[Array, Array]:
        """A guess at θ and its widths, from rough residuals of those rows."""

    @abstractmethod
    def conditionals(
        self, thetas: Array, known: Array, asked: Array, *, later: bool
    ) -> Iterator[Conditional]:
        """Each asked key, given the sorted `known` ones but itself, and the `later` ones or not."""

    @abstractmethod
    def rounds(self, keys: Array) -> Array:
        """For sorted keys. Those of one round are independent, given the earlier rounds."""

    def description(self) -> tuple[str, ...]:
        return (f"Correlated noise {self.spec.name}: {self.spec.shape[0]:,} series",)

    def notes(self) -> tuple[str, ...]:
        return ()

    # What follows from that

    @property
    def spec(self) -> RandomTerm:
        assert self.data.layout.series is not None
        return self.data.layout.series

    def keys(self, rows: Rows) -> Array:
        """New series are negative. A row that lacks an input is one of its own."""
        assert rows.series is not None
        codes, times = rows.series.codes, np.zeros(len(rows))
        times[rows.complete] = self.times(rows.series.z[rows.complete, 0])
        new = np.where(codes == NEW_LEVEL, np.arange(len(rows)), codes)
        series = np.where(codes < 0, -1 - np.unique(new, return_inverse=True)[1], codes)
        return np.asarray(series + 1j * times)

    @cached_property
    def fitted(self) -> tuple[Array, Array]:
        """The fitted rows' keys in order, and the rows' positions."""
        order = np.argsort(keys := self.keys(self.data.rows))
        return keys[order], order

    def refuse_repeats(self) -> None:
        (keys, order), series = self.fitted, self.data.rows.series
        assert series is not None
        for row in order[np.flatnonzero(np.diff(keys) == 0)]:
            levels, time = self.spec.levels, self.label(series.z[row, 0])
            which = f"the series {levels[series.codes[row]]!r}" if levels else "the one series"
            raise InputError(
                f"In {self.spec.name}, {which} has two rows at {time}, whose noise would be the "
                "same. Name what tells them apart after the bar, as in (t | g) or (t | a:b), or "
                "average them. For a process that rows share, add ar1(t) to the formula instead."
            )

    @cached_property
    def piece_count(self) -> int:
        return int(np.max(self.pieces.which)) + 1

    @cached_property
    def _every(self) -> list[tuple[Variable, Sequence[ScalarPrior | float], Support]]:
        sd, share = map(Variable, ("noise_sd", "noise_corr_share"), self.dims, (True, False))
        sds = [self.sd] * len(sd.rows)
        return [(sd, sds, Support.POSITIVE), (share, self.shares, Support.UNIT)]

    @cached_property
    def settings(self) -> list[ScalarPrior | float]:
        """For each element of θ."""
        return [each for _, own, _ in self._every for each in own]

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(
            Block(variable.name, own, variable.shape, support)  # type: ignore[arg-type]
            for variable, own, support in self._every
            if isinstance(own[0], ScalarPrior)
        )

    @property
    def prior(self) -> ScalarPrior | None:
        """Of each sd, unless they are known."""
        return self.sd if isinstance(self.sd, ScalarPrior) else None

    @property
    def proper(self) -> bool:
        return self.prior is None or self.prior.proper

    @property
    def variables(self) -> tuple[Variable, ...]:
        free = [variable for variable, own, _ in self._every if isinstance(own[0], ScalarPrior)]
        return *free, *(Variable("noise_corr", v.dims) for v in free if not v.reported)

    def derive(self, free: Mapping[str, Any], xp: Any = np) -> Parameters:
        shares = free.get("noise_corr_share")
        return {} if shares is None else {"noise_corr": self.correlations(shares, xp)}

    def thetas(self, free: Parameters, count: int) -> Array:
        """θ with a row for each draw."""
        each = (
            free[v.name].reshape(count, len(own))
            if v.name in free
            else np.full((count, len(own)), own)
            for v, own, _ in self._every
        )
        return np.hstack(list(each))

    def pymc(self, pm: Any) -> Any:
        """θ, whose variables join the enclosing model."""
        import pytensor.tensor as pt

        from posterity.models.common.coefficients_pymc import coefficient_variable

        free, sd, dims = {}, self.prior, [tuple(each) or None for each in self.dims]
        if sd:
            free["noise_sd"] = positive_variable("noise_sd", sd, dims=dims[0])
        for block in self.blocks[bool(sd) :]:
            free[block.name] = (
                coefficient_variable(block.name, dims[1][0], block.priors)
                if dims[1]
                else block.priors[0].pymc(block.name)
            )
            pm.Deterministic("noise_corr", self.correlations(free[block.name], pt), dims=dims[1])
        each = (free[v.name] if v.name in free else np.array(own) for v, own, _ in self._every)
        return pt.concatenate([pt.as_tensor(own).ravel() for own in each])
