"""Turn what the user passes into a problem, an engine and a seed."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from posterity import inference
from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.posterior import MOST_DRAWN_VALUES
from posterity.core.spec import Tuned, one_of, whole_number
from posterity.core.variables import Variable
from posterity.densities.pymc.context import enclosing_model, is_pymc_model
from posterity.fitting.intake import Table, read_data
from posterity.numerics.threads import single_threaded_blas
from posterity.problems.model import BoundModel, Model
from posterity.problems.problem import Engine, Problem
from posterity.tables import TableSource

MOST_DRAWS = 1_000_000


def pose(model: Any, data: TableSource | None) -> tuple[Problem, Table | None]:
    if model is None and (model := enclosing_model()) is None:
        raise InputError("There is no model. Pass one, or make the call inside `with model:`.")
    if is_pymc_model(model):
        from posterity.densities.pymc.copying import working_copy
        from posterity.problems.own_discrete import pose_pymc

        if data is not None:
            raise InputError(
                "A PyMC model already holds its data, so leave out data=. A method goes in method=."
            )
        if slashed := [dim for dim in model.coords if "/" in dim]:
            raise InputError(f"ArviZ cannot hold the / in the dim {slashed[0]!r}. Rename it.")
        if taken := [name for name in ("chain", "draw") if name in model.named_vars]:
            raise InputError(f"ArviZ keeps {taken[0]!r} for its own axis. Rename that variable.")
        return pose_pymc(working_copy(model)), None
    if not isinstance(model, Model):
        raise InputError(
            "The model must be one from posterity.models, such as "
            f"models.LinearRegression('y ~ x'), or a pm.Model, not {model!r:.80}."
        )
    if data is None:
        raise InputError("This model needs data: a DataFrame, a dict of columns, or a path.")
    arrays, table = read_data(model, data)
    return resolved(model, arrays), table


def resolved(model: Model, data: Data) -> BoundModel:
    """Fill in the defaults, then choose any setting that is left to the evidence."""
    with single_threaded_blas():
        model = model.resolve(data)
        for field in fields(model):
            if isinstance(setting := getattr(model, field.name), Tuned) and setting.value is None:
                model = _tuned(model, field.name, setting.criterion, data)
    return model.bind(data)


def _tuned(model: Model, name: str, criterion: str, data: Data) -> Model:
    from posterity.inference.empirical_bayes import tune

    def at(value: float) -> BoundModel:
        return replace(model, **{name: Tuned(criterion, value)}).bind(data)

    with np.errstate(all="ignore"):
        return at(tune(at, criterion)).model


def engine_for(method: str | Engine, model: object = None) -> Engine:
    if isinstance(method, Engine):
        return method
    if method == "auto" and isinstance(model, Model):
        method = model.default_method
    one_of("method", method, *inference.METHODS)
    engine: Engine = getattr(inference, inference.METHODS[method])()
    return engine


def checked_draws(draws: object, variables: tuple[Variable, ...]) -> int:
    count = whole_number("draws", draws, least=4, most=MOST_DRAWS)
    size = sum(int(np.prod(variable.shape)) for variable in variables if not variable.is_effect)
    if count * size > MOST_DRAWN_VALUES:
        raise InputError(
            f"{count:,} draws of {size:,} values are past the limit of {MOST_DRAWN_VALUES:,} "
            f"in all. Ask for at most {MOST_DRAWN_VALUES // size:,} draws."
        )
    return count


def checked_seed(seed: object) -> int:
    """The given seed, or a new one that the fit records."""
    if isinstance(seed, np.random.Generator) or seed is None:
        return int(np.random.default_rng(seed).integers(2**32))
    return whole_number("seed", seed, least=0)
