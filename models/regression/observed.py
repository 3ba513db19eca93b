"""The observed variable of a regression's PyMC model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from posterity.core.rows import Rows


@dataclass(frozen=True, eq=False)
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

    @classmethod
    def of(cls, pm: Any, kind: Any, arguments: dict[str, Any]) -> Self:
        def logp(value: Any, **own: Any) -> Any:
            return pm.logp(kind.dist(**own), value)

        return cls(arguments, kind.dist, logp, issubclass(kind, pm.Discrete), kind)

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
