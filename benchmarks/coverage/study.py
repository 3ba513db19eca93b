"""A raw table with a fixed truth, from which responses are simulated again and again."""

import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import formulaic
import numpy as np
import pandas as pd

from benchmarks.coverage.responses import Response

_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(60)


@dataclass(frozen=True)
class Effects:
    """Each level of `by` adds N(0, sd²) times the expression `on` to η."""

    by: tuple[str, ...]
    sd: float
    on: str = "1"

    def values(self, table: pd.DataFrame) -> np.ndarray:
        return self.sd * np.broadcast_to(table.eval(self.on), len(table))


@dataclass(frozen=True)
class Study:
    """Every table has the category `g`, whose levels are contrasted."""

    name: str
    terms: str
    response: Response
    columns: Callable[[np.random.Generator], dict]
    eta: Callable[[pd.DataFrame], pd.Series]
    """The true fixed part, less any offset."""
    effects: tuple[Effects, ...] = ()
    process: Callable[[np.random.Generator, pd.DataFrame], np.ndarray] | None = None
    """Draws a part of η that the contrasts keep at its values, such as a series."""
    settings: dict = field(default_factory=dict)
    """What belongs to the data, such as a map. It holds no priors."""
    gaps: Callable[[np.random.Generator, pd.DataFrame], pd.DataFrame] | None = None
    """Removes cells from a simulated table, which is then imputed."""
    impute: dict = field(default_factory=dict)
    """Arguments of `po.impute`. `model=True` stands for the study's own."""

    @cached_property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns(np.random.default_rng(zlib.crc32(self.name.encode()))))

    def simulated(self, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
        """The table with a response, and each row's true η. The levels' effects are drawn anew."""
        process = self.process(rng, self.table) if self.process else 0.0
        eta = self._fixed(self.table) + process
        for each in self.effects:
            codes = self.table.groupby(list(each.by)).ngroup().to_numpy()
            eta = eta + rng.standard_normal(codes.max() + 1)[codes] * each.values(self.table)
        return self.table.assign(**self.response.draw(rng, eta, self.table), process=process), eta

    def _fixed(self, table: pd.DataFrame) -> np.ndarray:
        return np.asarray(self.eta(table), dtype=float)

    @cached_property
    def coefficients(self) -> pd.Series:
        """By formulaic's design matrix. A smooth's straight part is no quantity of the truth."""
        if "s(" in re.findall(r"\w+\(", self.terms):
            return pd.Series(dtype=float)
        fixed = re.sub(r" \+ (\([^()]*\|[^()]*\)|(offset|ar1|rw|bym2|gp)\(.*\))", "", self.terms)
        dates = self.table.select_dtypes("datetime")
        days = {name: (dates[name] - pd.Timestamp(0)) / pd.Timedelta(days=1) for name in dates}
        x = formulaic.model_matrix(fixed, self.table.assign(**days), context={"log": np.log})
        lengths, eta = np.linalg.norm(x, axis=0), self._fixed(self.table)
        coef = np.linalg.lstsq(x / lengths, eta, rcond=1e-15)[0] / lengths
        assert np.allclose(x @ coef, eta, atol=1e-5), f"{self.name} cannot express its truth"
        found = pd.Series(coef, [f"coef[{name}]" for name in x.columns])
        return found if self.response.has_level else found.drop("coef[Intercept]")

    def means(self, simulated: pd.DataFrame) -> dict[str, np.ndarray]:
        """For each level of g, over all the rows and the population of every group."""
        found, units = {}, self.table.get(self.response.units)
        for level in sorted(set(self.table["g"])):
            table = self.table.assign(g=level)
            sds = np.sqrt(sum((e.values(table) ** 2 for e in self.effects), np.zeros(len(table))))
            each = self.response.mean(
                self._fixed(table) + simulated["process"].to_numpy() + np.outer(_NODES, sds)
            )
            by_row = np.average(each, axis=0, weights=_MASSES)
            found[level] = np.average(by_row, axis=0, weights=units)
        return found
