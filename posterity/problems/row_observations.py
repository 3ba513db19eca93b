"""A ready-made model's training rows, as its observations."""

from collections.abc import Iterator

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Label
from posterity.core.posterior import Posterior
from posterity.core.predictive import Forecast, Predictive, rows_per_block
from posterity.core.weights import (
    is_survey,
    of_one_observation,
    weights_of,
)
from posterity.distributions.censored import Censoring
from posterity.distributions.survival import follow_ups
from posterity.numerics.arrays import Array, Parameters, side_by_side
from posterity.numerics.pareto import LARGEST_PARETO_K, smoothed
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks, single_threaded_blas
from posterity.problems.observations import Observations
from posterity.problems.prediction import Prediction
from posterity.system.progress import tracked

_MOST_LEFT_OUT_CELLS, _LEFT_OUT_CELLS_AT_ONCE = 100_000_000, 2**21
_LEAST_LEFT_OUT_DRAWS = 500
_DOUBTFUL_K = 0.5
_OWN_EFFECT_CELLS = 2**15  # draws × rows, each with its nodes and its level's other rows


@struct
class RowObservations(Observations):
    """The response, or the rows themselves for a model that has no response."""

    bound: Prediction

    @property
    def data(self) -> Data:
        return self.bound.data

    @property
    def classes(self) -> tuple[Label, ...]:
        return self.data.layout.classes

    @property
    def weights(self) -> Array | None:
        return self.data.weights

    @property
    def are_a_survey(self) -> bool:
        return is_survey(self.data)

    @property
    def count(self) -> int:
        return self.data.count

    def without_own_effects(
        self, draws: Parameters, positions: Array, scores: Array
    ) -> Iterator[tuple[Array, Predictive]]:
        """Distributions to use in place of `predictive`, for rows that dominate their own effects.

        `scores` is the (S, R) log-likelihood of one copy of each row at `positions`, and is
        corrected in place. Each distribution comes with its rows' places among those, and overrides
        any earlier one.
        """
        data = self.data
        if not (data.layout.random and len(scores) > 1):
            return
        parts = blocks(len(positions), rows_per_block(len(scores)))
        sways = np.concatenate([_may_have_tail(scores[:, at]) for at in parts])
        for term in data.rows.random:
            sways |= np.bincount(term.codes)[term.codes[positions]] == 1
        swaying = np.flatnonzero(sways & (weights_of(data)[positions] >= 1))
        for thorough in (False, True):
            if thorough:
                swaying = swaying[[_pareto_k(scores[:, at]) > LARGEST_PARETO_K for at in swaying]]
            tasks = blocks(
                len(swaying), _OWN_EFFECT_CELLS // max(len(scores), _LEAST_LEFT_OUT_DRAWS)
            )
            for at in tracked("Integrating out the rows' own effects", tasks, len(tasks)):
                places, rows = swaying[at], positions[swaying[at]]
                with np.errstate(all="ignore"):
                    if (each := self.bound.without_own_effects(draws, rows, thorough)) is None:
                        continue
                    scores[:, places] = each.log_likelihood(data.y[rows])
                yield places, each

    def for_leaving_out(self, draws: Parameters) -> Array:
        """`log_likelihood`, with a row's own effects integrated out where it dominates them."""
        each = self.bound.log_likelihood(draws)
        if self.data.layout.random:
            weights = weights_of(self.data)
            each /= weights
            for _ in self.without_own_effects(draws, np.arange(self.count), each):
                pass
            each *= weights
        return each

    def matching_replicates(self, draws: Parameters, rng: np.random.Generator) -> Array:
        """Replicates from the distributions that `for_leaving_out` scores, as LOO-PIT needs."""
        data, positions = self.data, np.arange(self.count)
        if self.bound.has_latent_function:
            return self.bound.left_out(draws, positions).draw(rng)
        drawn = self.bound.over_training_rows(draws, lambda each, _: each.draw(rng))
        if data.layout.random:
            scores = self.bound.response_log_likelihood(draws)
            for places, each in self.without_own_effects(draws, positions, scores):
                drawn[:, places] = each.draw(rng)
            del scores
        if (censoring := self.row_censoring) and censoring.unseen is not None:
            ends = follow_ups(data.y, censoring.unseen, censoring.entry, len(drawn), rng)
            np.minimum(drawn, ends, out=drawn)
        return drawn

    def recorded(self) -> Array:
        """The responses, with one that is past a censoring limit put at the limit."""
        censoring = self.row_censoring
        return censoring.values(self.data.y) if censoring else self.data.y

    def values(self) -> Array:
        data = self.data
        if data.layout.response:
            return data.y
        cells = data.x[:, np.argsort(data.layout.columns)]
        return np.asarray(cells[~np.isnan(cells)])

    def example_forecast(self, posterior: Posterior) -> Forecast:
        """The forecast of one row under one draw, which shows the measure and scale of all."""
        draw = posterior.thinned(1).draws
        return self.bound.predictive(draw, self.data.rows.take(slice(1)))

    def discrete(self, posterior: Posterior) -> Array:
        return np.full(
            len(self.values()), self.example_forecast(posterior).measure == "probability"
        )

    @property
    def is_censored(self) -> bool:
        """Whether the model allows for censoring, though no row may have any."""
        return self.data.layout.response is not None and self.row_censoring is not None

    def record(self, posterior: Posterior) -> Array:
        is_plain = self.data.layout.response is None
        if is_plain or self.example_forecast(posterior).record(self.data.y[:1]) is None:
            return super().record(posterior)
        data, draw = self.data, posterior.thinned(1).draws
        return self.bound.over_training_rows(
            draw, lambda each, at: np.asarray(each.record(data.y[at]))
        )

    def modelled_inputs(self) -> frozenset[tuple[str, bytes]]:
        if not self.bound.observes_inputs:
            return frozenset()
        values = (column.tobytes() for column in self.data.x.T)
        return frozenset(zip(self.data.layout.columns, values, strict=True))

    def left_out_terms(self, posterior: Posterior) -> Iterator[tuple[Array, Array]]:
        if self.count > (most := _MOST_LEFT_OUT_CELLS // _LEAST_LEFT_OUT_DRAWS):
            raise InputError(
                f"Leave-one-out from draws takes up to {most:,} rows, and there are "
                f"{self.count:,}. Use po.evaluate with folds or a test set."
            )
        affordable = max(
            int(_MOST_LEFT_OUT_CELLS / self.bound.log_likelihood_cost), _LEAST_LEFT_OUT_DRAWS
        )
        bound, some = self.bound, posterior.thinned(affordable)
        draws, amounts = some.draws, of_one_observation(self.data)
        if bound.has_latent_function:
            yield (scores := bound.log_likelihood(draws)), scores
            return
        tasks = blocks(self.count, _LEFT_OUT_CELLS_AT_ONCE // some.size)
        for at in tracked("Leaving out each row", tasks, len(tasks)):
            if bound.observes_inputs:  # the whole row is taken out, but only its label is scored
                yield bound.both_log_likelihoods(draws, at)
                continue
            scores = bound.response_log_likelihood(draws, at)
            for _ in self.without_own_effects(draws, np.arange(at.start, at.stop), scores):
                pass
            yield scores * amounts[at], scores

    def expected(self, posterior: Posterior, most_rows: int) -> Array:
        rows = self.data.rows.take(np.unique(np.linspace(0, self.count - 1, most_rows).astype(int)))
        parts = self.bound.in_blocks(posterior.draws, rows)
        expected = side_by_side(((at, each.expected) for at, each in parts), len(rows))
        return expected.reshape(len(expected), -1)

    def columns(self) -> dict[str, Array]:
        if (response := self.data.layout.response) is not None:
            return {response: self.recorded()}
        pairs = zip(self.data.layout.columns, self.data.x.T, strict=True)
        return {name: values[~np.isnan(values)] for name, values in pairs}

    @property
    def row_censoring(self) -> Censoring | None:
        return self.bound.censoring(self.data.rows)

    def replicate(self, draws: Parameters, seed: int) -> Parameters:
        with single_threaded_blas():
            return {"y": self.bound.replicates(draws, np.random.default_rng(seed))}

    def by_column(self, drawn: Parameters) -> dict[str, Array]:
        columns = list(np.moveaxis(drawn["y"].reshape(len(drawn["y"]), self.count, -1), -1, 0))
        if self.data.missing_cells:
            seen = ~np.isnan(self.data.x.T)
            columns = [values[:, kept] for values, kept in zip(columns, seen, strict=True)]
        return dict(zip(self.columns(), columns, strict=True))

    @property
    def replica_cost(self) -> float | None:
        if not self.data.has_rows:
            return None
        return float(
            self.bound.log_likelihood_cost * len(self.columns()) * weights_of(self.data).mean()
        )


def _may_have_tail(scores: Array) -> Array:
    """Mark the columns whose weights for leaving out may have too large a Pareto k."""
    with np.errstate(invalid="ignore"):
        mean, sd = scores.mean(axis=0), scores.std(axis=0)
        # The draws can miss the tail altogether. But a score falls short of its best by about a
        # gamma variable, whose scale is k too.
        marks = np.asarray(sd**2 > _DOUBTFUL_K * (scores.max(axis=0) - mean))
        is_even = (sd < 0.3) & (mean - scores.min(axis=0) <= 10 * sd)
    for at in np.flatnonzero(~marks & ~is_even):
        marks[at] = _pareto_k(scores[:, at]) > _DOUBTFUL_K
    return marks


def _pareto_k(scores: Array) -> float:
    with np.errstate(invalid="ignore"):
        return smoothed(-scores)[1] or 0.0
