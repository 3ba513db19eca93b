"""A prior over a coefficient vector, in the forms that PyMC, closed forms and kernels need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import linalg

from posterity.core.errors import InputError
from posterity.densities.space import Block, GaussianRows
from posterity.numerics.arrays import Array
from posterity.priors import CentredNormal, Flat, Normal
from posterity.priors.base import ScalarPrior


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Independent priors, times Gaussian rows that cover the positions in `joined`."""

    each: Sequence[ScalarPrior]
    joined: Array
    joint: GaussianRows | None

    @classmethod
    def separate(cls, priors: Sequence[ScalarPrior | CentredNormal]) -> Self:
        each = [Flat() if isinstance(prior, CentredNormal) else prior for prior in priors]
        for i, prior in enumerate(priors):
            if isinstance(prior, CentredNormal):
                assert prior.centre is not None, "the model is not resolved"
                if len(prior.centre) != len(priors) - 1:
                    raise InputError(
                        "The intercept's prior was centred for other columns. Leave its centre out."
                    )
                row = np.insert(np.array(prior.centre), i, 1.0)[None] / prior.sd
                centre = np.insert(np.zeros(len(prior.centre)), i, prior.mean)
                joint = GaussianRows(row, -math.log(prior.sd), centre)
                return cls(each, np.array([i]), joint)
        return cls(each, np.array([], dtype=int), None)

    @classmethod
    def multivariate(cls, mean: Array, cov: Array) -> Self:
        rows = linalg.solve_triangular(np.linalg.cholesky(cov), np.eye(len(mean)), lower=True)
        joint = GaussianRows(rows, float(np.log(np.diag(rows)).sum()), mean)
        return cls([Flat()] * len(mean), np.arange(len(mean)), joint)

    @property
    def flat(self) -> Array:
        flat = np.array([not prior.proper for prior in self.each], dtype=bool)
        flat[self.joined] = False
        return flat

    @property
    def is_gaussian(self) -> bool:
        return all(isinstance(prior, Normal | Flat) for prior in self.each)

    def as_gaussian(self) -> GaussianRows:
        """One row for each coefficient that is not flat. Other families give their rough shape."""
        own = [i for i, prior in enumerate(self.each) if prior.proper]
        centre, sd = np.reshape([prior.typical for prior in self.each], (-1, 2)).T
        rows, log_scale = np.diag(1 / sd)[own], -np.log(sd[own]).sum()
        if (joint := self.joint) is None:
            return GaussianRows(rows, log_scale, centre)
        centre[self.joined] = joint.centre[self.joined]
        missing = joint.rows @ (joint.centre - centre)
        centre[self.joined] += linalg.solve_triangular(
            joint.rows[:, self.joined], missing, lower=True
        )
        return GaussianRows(np.vstack([rows, joint.rows]), log_scale + joint.log_scale, centre)

    @property
    def block(self) -> Block:
        return Block("coef", self.each, (len(self.each),), joint=self.joint)

    @property
    def flat_directions(self) -> Array:
        """(D, F): the moves that the prior does not resist. A centred intercept follows them."""
        directions = np.eye(len(self.each))[:, self.flat]
        if (joint := self.joint) is not None:
            directions[self.joined] = -np.linalg.solve(
                joint.rows[:, self.joined], joint.rows @ directions
            )
        return directions

    def about_zero(self) -> Self:
        each = [
            replace(prior, mean=0.0) if isinstance(prior, Normal) else prior for prior in self.each
        ]
        joint = self.joint and replace(self.joint, centre=np.zeros(len(each)))
        return replace(self, each=each, joint=joint)

    def repeated(self, times: int) -> Self:
        """The prior over a flattened (D, times) matrix with independent columns."""
        joint = self.joint and GaussianRows(
            np.kron(self.joint.rows, np.eye(times)),
            self.joint.log_scale * times,
            np.repeat(self.joint.centre, times),
        )
        joined = (self.joined[:, None] * times + np.arange(times)).ravel()
        return type(self)([prior for prior in self.each for _ in range(times)], joined, joint)

    def pymc(self, name: str = "coef", dim: str = "term") -> Any:
        """A variable of the enclosing model."""
        from posterity.models.common.coefficients_pymc import coefficient_variable

        return coefficient_variable(name, dim, self.each, self.joined, self.joint)
