"""The part of a bound model that predicts. S is the number of draws, and N that of the rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from posterity.core.data import Data
from posterity.core.posterior import Posterior
from posterity.core.predictive import (
    Forecaster,
    NormalPredictive,
    OneStepAhead,
    Predictive,
    rows_per_block,
)
from posterity.core.rows import Rows
from posterity.core.weights import weights_of
from posterity.distributions.censored import Censoring
from posterity.distributions.survival import Times
from posterity.numerics.arrays import Array, Parameters, side_by_side
from posterity.numerics.normal_averages import Link
from posterity.numerics.threads import blocks


class Prediction(ABC):
    """Only `predictive` is needed. The defaults derive the rest from it."""

    data: Data
    observes_inputs: ClassVar[bool] = False
    """Whether the likelihood covers the inputs too, rather than the response given them."""
    has_latent_function: ClassVar[bool] = False
    """Whether the mean is a random function that is integrated out, as in a Gaussian process.

    Such a model overrides `function_sums` and `left_out`.
    """

    can_be_pooled: ClassVar[bool] = False
    """Whether a draw means the same beside other rows, so that fits to them can be mixed."""

    # New rows

    @abstractmethod
    def predictive(self, parameters: Parameters, rows: Rows) -> Predictive:
        """The distribution of the response at `rows`, under each draw."""

    def forecaster(self, posterior: Posterior) -> Forecaster:
        """`predictive` averaged over the posterior, to be called on many blocks of rows."""
        if posterior.closed_form is not None:
            return posterior.closed_form.forecast
        return partial(self.predictive, posterior.draws)

    def shortcuts(self, posterior: Posterior) -> Mapping[str, Forecaster]:
        """Further ways to predict, by their names for `using=`."""
        return {}

    def rows_per_block(self, draws: int) -> int:
        """How many rows `predictive` should get at once."""
        return rows_per_block(draws)

    def rows_per_forecast(self, draws: int) -> int:
        """How many rows a `forecaster` should get at once."""
        return self.rows_per_block(draws)

    @property
    def mean_link(self) -> Link | None:
        """The link from the expected response to a linear function of the design's columns."""
        return None

    def population_mean(
        self, parameters: Parameters, rows: Rows, integrated: Sequence[int]
    ) -> Array:
        """The expected response, averaged over all possible levels of these random terms."""
        return self.predictive(parameters, rows).expected

    def population_normals(
        self, parameters: Parameters, rows: Rows, integrated: Sequence[int]
    ) -> NormalPredictive | None:
        """The response's whole distribution over those levels, if it is normal."""
        return self.predictive(parameters, rows).normals

    @property
    def times(self) -> Times | None:
        """None unless the response may be a time to an event."""
        return None

    def survival_curve(
        self, parameters: Parameters, rows: Rows, shares: Array, integrated: Sequence[int]
    ) -> Callable[[Array], Array]:
        """For `times`: from one time, or one for each draw, to the (S,) shares that survive it."""
        raise NotImplementedError

    @property
    def rough_terms(self) -> Sequence[int]:
        """The random terms that have no derivative by their inputs, such as a random walk."""
        return ()

    @property
    def kernel_points(self) -> int:
        """How many effects its kernel terms have. Each row reads them all."""
        return 0

    def eta(self, parameters: Parameters, rows: Rows, of: str | None = None) -> Array:
        """(S, R): in a model with smooths, the linear predictor, or that `of` a parameter.

        With a predictor for each class, there is a last axis of the classes that `coef` has.
        """
        raise NotImplementedError

    def function_sums(
        self,
        posterior: Posterior,
        rows: Rows,
        factors: Any,
        rng: np.random.Generator,
        jointly: bool = True,
        origins: Array | None = None,
    ) -> Array:
        """(S, sums): joint draws of `factors` @ f(rows), where f is the latent function.

        `factors` is a sparse (sums, rows) matrix with one entry for each row, or None for f itself.
        Unless they are wanted `jointly`, the sums may be drawn apart, which costs less. Rows that
        are copies of one row share a number among the `origins`.
        """
        raise NotImplementedError

    def censoring(self, rows: Rows) -> Censoring | None:
        """Where the rows' responses were cut off."""
        return None

    def trials(self, rows: Rows) -> Array | None:
        """Each row's number of trials, if the response counts successes."""
        return None

    def exposures(self, rows: Rows) -> Array | None:
        """What each row's count is divided by to give a rate."""
        return None

    # The training rows

    def over_training_rows(
        self,
        parameters: Parameters,
        work: Callable[[Predictive, slice], Array],
        some: slice = slice(None),
    ) -> Array:
        """`work` on the predictive distribution of each block of `some` rows, side by side."""
        rows, first = self.data.rows.take(some), some.start or 0
        parts = (
            (at, work(each, slice(first + at.start, first + at.stop)))
            for at, each in self.in_blocks(parameters, rows)
        )
        return side_by_side(parts, len(rows))

    def in_blocks(self, parameters: Parameters, rows: Rows) -> Iterator[tuple[slice, Predictive]]:
        draws = max(map(len, parameters.values()), default=1)
        for at in blocks(len(rows), self.rows_per_block(draws)):
            yield at, self.predictive(parameters, rows.take(at))

    def replicates(self, parameters: Parameters, rng: np.random.Generator) -> Array:
        """(S, N, ...): all the training rows, drawn afresh under each draw."""
        return self.over_training_rows(parameters, lambda each, _: each.draw(rng))

    def response_log_likelihood(self, parameters: Parameters, some: slice = slice(None)) -> Array:
        """(S, N): of one copy of each response, given its inputs."""
        y = self.data.y
        return self.over_training_rows(parameters, lambda p, at: p.log_likelihood(y[at]), some)

    def log_likelihood(self, parameters: Parameters, some: slice = slice(None)) -> Array:
        """(S, N): each row's share of the likelihood, with all of its weight."""
        each = self.response_log_likelihood(parameters, some)
        return each if self.data.weights is None else each * self.data.weights[some]

    def both_log_likelihoods(self, parameters: Parameters, some: slice) -> tuple[Array, Array]:
        """The whole row's, and the response's."""
        return self.log_likelihood(parameters, some), self.response_log_likelihood(parameters, some)

    @property
    def log_likelihood_cost(self) -> float:
        """The work in one draw's log-likelihood, counted in rows of a linear regression."""
        return self.data.count

    def average_noise(self, parameters: Parameters) -> Array:
        """(S,): the response's variance about its mean, averaged over the rows."""
        shares = weights_of(self.data) / weights_of(self.data).sum()
        parts = self.in_blocks(parameters, self.data.rows)
        return np.asarray(sum(each.residual_variance @ shares[at] for at, each in parts))

    def left_out(self, parameters: Parameters, positions: Array) -> Predictive:
        """Each of these rows, given the parameters and all the other rows."""
        return self.predictive(parameters, self.data.rows.take(positions))

    def without_own_effects(
        self, parameters: Parameters, positions: Array, thorough: bool
    ) -> Predictive | None:
        """`left_out`, with the group effects that each row dominates integrated out.

        A `thorough` attempt costs more, and is for the rows that a first one did not settle.
        """
        return None

    def one_step_ahead(self, point: Parameters) -> OneStepAhead | None:
        """Under one value of the parameters. None unless the rows form series in time."""
        return None

    def rough_residuals(self) -> Array:
        """(N,) or (classes, N): what a quick fit leaves, for more knots. It precedes `resolve`."""
        return np.zeros(self.data.count)
