"""The object that `po.fit` returns."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from posterity.core.checks import Check
from posterity.core.errors import InputError
from posterity.core.posterior import Evidence
from posterity.core.spec import probability
from posterity.densities.pymc.context import outside_any_model
from posterity.distributions.gaussian import Gaussian
from posterity.fitting import bagging, description, summary
from posterity.fitting.arguments import checked_seed
from posterity.fitting.result import Result
from posterity.fitting.summary import Names
from posterity.numerics.arrays import Array
from posterity.numerics.threads import single_threaded_blas
from posterity.problems.model import Model
from posterity.problems.problem import Engine
from posterity.tables import Groups, TableSource

if TYPE_CHECKING:
    from posterity.fitting import prediction


class Fit:
    """A checked posterior. Print it to see what was fitted and whether to trust it."""

    def __init__(self, result: Result) -> None:
        self._result = result

    def __getstate__(self) -> dict[str, Any]:
        """What is cached may not pickle, and is rebuilt."""
        return {"_result": self._result}

    def __repr__(self) -> str:
        return description.describe(self._result)

    def _repr_html_(self) -> str:
        from posterity.fitting import markup

        return markup.of_fit(self._result)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """The methods that the fitted model offers, such as `transform` for PCA."""
        if name.startswith("_") or name not in self._result.offers:
            raise AttributeError(f"This fit has no {name!r}.")
        method = getattr(self._result.problem, name)

        @wraps(method)
        def bound(*arguments: Any, **options: Any) -> Any:
            with single_threaded_blas(), outside_any_model():
                return method(self._result.fitted, *arguments, **options)

        return bound

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._result.offers]

    @property
    def method(self) -> str:
        """The name of the method that ran, which is never "auto"."""
        return self._result.posterior.method

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return self._result.posterior.ok

    @property
    def checks(self) -> tuple[Check, ...]:
        """Each has `name`, `passed`, `value`, `threshold` and `advice`."""
        return self._result.posterior.checks

    @property
    def notes(self) -> list[str]:
        """Sentences on what the checks cannot see. They never change `ok`."""
        return list(self._result.notes)

    @property
    def evidence(self) -> Evidence | None:
        """`log_value`, `standard_error` and `kind`. None where it is undefined or unknown."""
        return self._result.posterior.evidence

    @property
    def elbo(self) -> pd.Series | None:
        """An ADVI fit's `likelihood`, `prior` and `entropy` terms, which add up to the ELBO."""
        if (terms := self._result.posterior.records.get("elbo_terms")) is None:
            return None
        return pd.Series(terms, ["likelihood", "prior", "entropy"], name="elbo", copy=True)

    @property
    def records(self) -> dict[str, Array]:
        """What the method kept beside its answer, such as an optimiser's `objective` by step."""
        return dict(self._result.posterior.records)

    @property
    def seed(self) -> int:
        """Pass it to `po.fit` to get the same draws again."""
        return self._result.seed

    @property
    def model(self) -> Model | None:
        """The model with every default filled in. None for the user's own PyMC model."""
        return bound.model if (bound := self._result.bound) else None

    @property
    def priors(self) -> dict[str, object]:
        """Each parameter's prior as it was resolved, or its value if that was known."""
        return dict(self._result.problem.priors)

    @property
    def rows_used(self) -> int | None:
        return self._result.problem.row_count

    @property
    def rows_dropped(self) -> int:
        """Those that lacked a value that the model needs."""
        return self._result.table.dropped if self._result.table else 0

    @cached_property
    def pymc_model(self) -> Any:
        """A copy of the `pm.Model`, so edits leave the fit alone. None for a saved own model."""
        if (model := self._result.problem.pymc_model) is None:
            return None
        from posterity.densities.pymc.copying import copied

        return copied(model)

    @cached_property
    def idata(self) -> Any:
        """An ArviZ DataTree.

        If draws × rows is at most 25 million it has the log-likelihood, computed when first read.
        """
        return self.to_idata()

    def to_idata(
        self,
        log_likelihood: bool | None = None,
        predictive: bool = False,
        data: TableSource | None = None,
        *,
        mean: bool = False,
        log_prior: bool = False,
        prior: bool = False,
    ) -> Any:
        """A DataTree with what some of ArviZ's functions need beyond `idata`.

        `predictive` is for `az.loo_pit`, `log_prior` for `az.psense_summary`, and `prior` for
        `az.bayes_factor`. `mean` adds `y_mean` and `y_sd` to the posterior, for `az.bayesian_r2`.
        """
        from posterity.fitting.idata.tree import build

        result = self._result if data is None else self._result.with_rows(data)
        return build(
            result, log_likelihood, predictive, mean=mean, log_prior=log_prior, prior=prior
        )

    def summary(self, prob: float = 0.95, *, exp: bool = False) -> pd.DataFrame:
        """By parameter: `mean`, `sd`, the equal-tailed `lower` and `upper`, then diagnostics.

        `exp` turns the coefficients into odds or rate ratios, draw by draw. Other rows stay.
        For times, the table's heading says whether they are ratios of hazards or of times. A Cox
        model's intercept is no ratio, and is left out.
        """
        return summary.summarise(self._result, probability("prob", prob), exp)

    def gaussian(self, parameters: Names = None) -> Gaussian:
        """The posterior of the coefficients, or of other rows of the summary, as a Gaussian.

        Its `kind` is "exact" where the posterior is Gaussian, and otherwise "moment-matched".
        """
        return summary.as_gaussian(self._result, parameters)

    def predict(
        self,
        new: TableSource,
        prob: float = 0.95,
        *,
        using: str = "posterior",
        groups: Groups = "fitted",
        coords: Mapping[str, Any] | None = None,
        mean_interval: bool = False,
        scale: "prediction.Scale" = "formula",
    ) -> pd.DataFrame:
        """One row for each row of `new`, averaged over the posterior.

        For comparison, `using` can plug in one point: "mean", "mode" or "maximum_likelihood".
        `groups="new"` treats every level of a group as unseen, and "none" leaves the effects out.
        For your own PyMC model, `new` holds values for its `pm.Data`, and `coords` their labels.
        `mean_interval` adds the interval for the expected response, or for each probability.
        `scale="response"` answers in y's units where the formula has, say, `log(y)`.
        """
        from posterity.fitting import prediction

        asked = prediction.PredictOptions(
            probability("prob", prob), using, groups, mean_interval, scale
        )
        return prediction.table(self._result, new, asked, coords)

    def mean_draws(
        self,
        new: TableSource,
        seed: int | None = None,
        *,
        groups: Groups = "fitted",
        coords: Mapping[str, Any] | None = None,
    ) -> Any:
        """(draws, rows): the expected response. A classifier gives (draws, rows, classes).

        `seed`, by default the fit's, serves a Gaussian process's function and new levels' effects.
        """
        from posterity.fitting import prediction

        seed = self.seed if seed is None else checked_seed(seed)
        return prediction.mean_draws(self._result, new, seed, coords, groups)

    def residuals(self, seed: int | None = None) -> pd.Series:
        """Each fitted row's quantile residual. Under the right model they are N(0, 1).

        A row is predicted from the others, or in a series from the earlier ones. A count, a class
        or a censored value has a range of residuals, and `seed`, by default the fit's, draws one.
        """
        from posterity.fitting.residuals import quantile_residuals

        seed = self.seed if seed is None else checked_seed(seed)
        values = quantile_residuals(self._result, np.arange(self.rows_used or 0), seed).values
        return pd.Series(values, self._result.fitted.row_index(), name="residual")

    def spread(self, new: TableSource, prob: float = 0.95) -> pd.DataFrame:
        """How much a bagged fit's members differ at each row: `mean`, `sd`, `lower` and `upper`.

        A classifier has these for each class, as `p[a]`, `sd[a]`, `lower[a]` and `upper[a]`.
        """
        return bagging.spread(self._result, new, probability("prob", prob))

    def write_predictions(
        self,
        new: TableSource,
        path: str | os.PathLike[str],
        prob: float = 0.95,
        *,
        using: str = "posterior",
        groups: Groups = "fitted",
        mean_interval: bool = False,
        scale: "prediction.Scale" = "formula",
    ) -> None:
        """`predict`, streamed to a CSV or Parquet file. Neither table has to fit in memory."""
        from posterity.fitting import prediction
        from posterity.tables.writing import refuse_inputs

        refuse_inputs(path, new)
        asked = prediction.PredictOptions(
            probability("prob", prob), using, groups, mean_interval, scale
        )
        prediction.write(self._result, prediction.in_blocks(self._result, new, asked), path)

    def update(
        self,
        new: TableSource,
        method: str | Engine | None = None,
        seed: int | None = None,
        draws: int | None = None,
    ) -> "Fit":
        """The fit to the old and the new rows, with defaults, knots and levels learned from all."""
        from posterity.fitting import updating

        return Fit(updating.updated(self._result, new, method, seed, draws))

    def predictive_draws(
        self,
        new: TableSource,
        seed: int | None = None,
        *,
        groups: Groups = "fitted",
        coords: Mapping[str, Any] | None = None,
    ) -> Any:
        """(draws, rows): one new observation for each posterior draw and each row of `new`.

        Rows of one new level of a group share its effect.
        Your own PyMC model gives a dict of them if it observes several variables.
        """
        from posterity.fitting import prediction

        return prediction.draws(self._result, new, checked_seed(seed), coords, groups)

    def save(self, path: str | os.PathLike[str], keep_data: bool = True) -> None:
        """Write one netCDF file, which `po.load` and ArviZ both open."""
        from posterity.fitting import storage

        storage.write(self._result, path, keep_data)


def result_of(fit: object) -> Result:
    if not isinstance(fit, Fit):
        raise InputError(f"This needs a fit from po.fit or po.load, not {type(fit).__name__}.")
    return fit._result
