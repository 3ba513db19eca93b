"""Arrays as the labelled datasets that make up ArviZ's groups."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from posterity.core.posterior import Posterior
from posterity.fitting.idata.deferred import deferred
from posterity.numerics.arrays import Array

_NOMINAL_CHAINS = 4
_SAMPLE = ("chain", "draw")
_version = cache(version)


@dataclass(frozen=True)
class OnDemand:
    """An array that is slow to compute, and is computed only when it is read."""

    shape: tuple[int, ...]
    compute: Callable[[], Array]

    def reshape(self, *shape: int) -> Any:
        return deferred(shape, self.compute)


def sampled(
    posterior: Posterior,
    arrays: Mapping[str, tuple[tuple[str, ...], Array | OnDemand]],
    coords: dict[str, Any],
) -> Any:
    """Each array comes with its dims, and its first axis is cut into chains and draws."""
    # ArviZ's diagnostics want several chains, and independent draws can be cut anywhere.
    chains = posterior.chains
    if posterior.kind != "chains" and posterior.size % _NOMINAL_CHAINS == 0:
        chains = _NOMINAL_CHAINS
    shape = chains, posterior.size // chains
    variables = {
        name: ((*_SAMPLE, *dims), values.reshape(*shape, *values.shape[1:]))
        for name, (dims, values) in arrays.items()
    }
    attributes = {
        "inference_library": "posterity",
        "inference_library_version": _version("posterity"),
        "method": posterior.method,
        "sample_dims": list(_SAMPLE),
    }
    counters = dict(zip(_SAMPLE, map(np.arange, shape), strict=True))
    return xr.Dataset(variables, counters | coords, attributes)


def axes_of(model: Any, name: str, shape: tuple[int, ...]) -> dict[str, pd.Index]:
    """The names and labels of the first axes of a PyMC model's variable."""
    named = model.named_vars_to_dims.get(name) or [f"{name}_dim_{i}" for i in range(len(shape))]
    return {
        dim: pd.Index(model.coords.get(dim) or range(length), tupleize_cols=False)
        for dim, length in zip(named, shape, strict=False)
    }


def labelled(
    model: Any, arrays: Mapping[str, Array | OnDemand], leading: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each array with the dims of its axes after the `leading` ones, and those dims' labels."""
    variables = {}
    coords: dict[str, pd.Index] = {}
    for name, values in arrays.items():
        axes = axes_of(model, name, values.shape[leading:])
        variables[name] = tuple(axes), values
        coords |= axes
    return variables, coords
