"""The observed variable of a regression's PyMC model."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from posterity.core.rows import Rows
from posterity.distributions.censored import Censoring
from posterity.numerics.structs import struct


@struct
class Observed:
    """A distribution that can be wrapped. Both functions take `arguments` by name."""

    arguments: dict[str, Any]
    dist: Callable[..., Any]
    """It takes `size` too."""
    logp: Callable[..., Any]
    """It takes the value first."""
    is_discrete: bool
    plain: Any = None
    """PyMC's own class, if nothing wraps it."""
    is_censored: bool = False
    """Whether `logp` allows for the rows' censoring already."""

    @classmethod
    def of(cls, pm: Any, kind: Any, arguments: dict[str, Any]) -> Self:
        """`kind` is PyMC's class, or a family's own distribution."""
        if isinstance(kind, cls):
            return kind

        def logp(value: Any, **own: Any) -> Any:
            return pm.logp(kind.dist(**own), value)

        return cls(arguments, kind.dist, logp, issubclass(kind, pm.Discrete), kind)

    def censored(self, pm: Any, own: Censoring) -> Self:
        unseen = np.zeros(len(own.lower), dtype=bool) if own.unseen is None else own.unseen

        def dist(**arguments: Any) -> Any:
            return pm.math.clip(self.dist(**arguments), own.lower, own.upper)

        def logp(value: Any, **arguments: Any) -> Any:
            base, at = self.dist(**arguments), pm.math.clip(value, own.lower, own.upper)
            seen = pm.math.switch(value <= own.lower, pm.logcdf(base, at), pm.logp(base, at))
            return pm.math.switch((value >= own.upper) | unseen, pm.logccdf(base, at), seen)

        return type(self)(self.arguments, dist, logp, is_discrete=False)

    def truncated(self, pm: Any) -> Self:
        """A Poisson above 0, or a negative binomial, which has an `alpha`."""

        def log_zero(mu: Any, alpha: Any = None) -> Any:
            return -mu if alpha is None else -alpha * pm.math.log1p(mu / alpha)

        def dist(size: Any, **own: Any) -> Any:
            """As `counts.Truncated` draws. `pm.Truncated` would stall at a low rate."""
            u, v, zero = pm.Uniform.dist(size=size), pm.Uniform.dist(size=size), log_zero(**own)
            left, jump = 1 - pm.math.log1p(u * pm.math.expm1(zero)) / zero, 1
            if "alpha" in own:  # a logarithmic count is a mixture of geometric ones
                jump = pm.Geometric.dist(pm.math.exp(v * zero / own["alpha"]), size=size)
            return jump + self.dist(**{name: left * each for name, each in own.items()}, size=size)

        def logp(value: Any, **own: Any) -> Any:
            found = self.logp(value, **own) - pm.math.log1mexp(log_zero(**own))
            return pm.math.switch(value > 0, found, -np.inf)

        return type(self)(self.arguments, dist, logp, is_discrete=True)

    def with_atom(self, pm: Any, at: float, share: Any, *, adds: bool = False) -> Self:
        """y is `at` with probability `share`. That `adds` to any probability that it had."""
        name, inside = f"share at {at}", 1 if self.is_discrete else 0.5

        def dist(size: Any, **own: Any) -> Any:
            is_inner = pm.Bernoulli.dist(1 - own.pop(name), size=size)
            return pm.math.switch(is_inner, self.dist(**own, size=size), int(at))

        def logp(value: Any, **own: Any) -> Any:
            chance, is_at = own.pop(name), pm.math.eq(value, at)
            # An infinite density that is switched off would still spoil the gradient.
            value = value if adds else pm.math.switch(is_at, inside, value)
            rest, there = pm.math.log1p(-chance) + self.logp(value, **own), pm.math.log(chance)
            return pm.math.switch(is_at, pm.math.logaddexp(there, rest) if adds else there, rest)

        return type(self)(self.arguments | {name: share}, dist, logp, self.is_discrete)

    def add(self, pm: Any, rows: Rows) -> None:
        """As `y`, to the enclosing model. A weight multiplies its row's log-likelihood."""
        y, names = rows.response.astype(int if self.is_discrete else float), list(self.arguments)
        if rows.weights is None and self.plain is not None:
            self.plain("y", **self.arguments, observed=y, dims="row")
            return

        def dist(*values: Any) -> Any:
            return self.dist(**dict(zip(names, values[:-1], strict=True)), size=values[-1])

        def logp(value: Any, *values: Any) -> Any:
            return rows.weighted(self.logp(value, **dict(zip(names, values, strict=True))))

        pm.CustomDist("y", *self.arguments.values(), dist=dist, logp=logp, observed=y, dims="row")
