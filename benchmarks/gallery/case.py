"""A model in its two forms, and the rewrites that several models share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm


@dataclass(frozen=True)
class Case:
    build: Callable[[bool], None]
    quantities: tuple[str, ...]
    """Variables of both forms, such as `theta` or `log tau`. Every element is compared."""
    target_accept: float
    draws: int
    """These two are what the rewrite needs, in each chain, to pass PyMC's checks."""
    ordered_by: str
    """In an exchangeable mixture, the variable whose posterior means order the components."""

    def model(self, rewritten: bool = False) -> pm.Model:
        with pm.Model() as model:
            self.build(rewritten)
        return model


def case(
    *quantities: str, target_accept: float = 0.9, draws: int = 1000, ordered_by: str = ""
) -> Callable[..., Case]:
    return lambda build: Case(build, quantities, target_accept, draws, ordered_by)


def normal(name: str, mean: Any, sd: Any, shape: int, non_centred: bool) -> Any:
    if non_centred:
        return pm.Deterministic(name, mean + sd * pm.Normal(f"{name}_raw", shape=shape))
    return pm.Normal(name, mean, sd, shape=shape)


def sum_out(name: str, values: Any, log_joint: Any) -> None:
    """The last axis of `log_joint` runs over the values of the discrete variable."""
    pm.modelcontext(None).add_coord(f"{name}_values", values)
    pm.Potential(f"{name}_marginal", pm.math.logsumexp(log_joint, axis=-1).sum())
    pm.Deterministic(f"{name}_log_joint", log_joint)


def draw_summed_out(model: pm.Model, draws: dict[str, Any], rng: np.random.Generator) -> None:
    """Put back what `sum_out` took away, by the Gumbel-max trick."""
    for key in [key for key in draws if key.endswith("_log_joint")]:
        name, log_joint = key.removesuffix("_log_joint"), draws.pop(key)
        chosen = np.argmax(log_joint + rng.gumbel(size=log_joint.shape), axis=-1)
        draws[name] = np.array(model.coords[f"{name}_values"])[chosen]
