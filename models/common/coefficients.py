"""A prior over a coefficient vector, in the forms that PyMC, closed forms and kernels need."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from scipy import linalg

from posterity.core.errors import InputError
from posterity.densities.space import Block, GaussianRows
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.priors import CentredNormal, Flat, Normal
from posterity.priors.base import ScalarPrior
from posterity.priors.joint import Correlated


@struct
class Coefficients:
    """Independent priors, times a joint Gaussian prior over the positions in `joined`."""

    each: Sequence[ScalarPrior]
    joined: Array
    joint: GaussianRows | None

    @classmethod
    def separate(
        cls, priors: Sequence[ScalarPrior | CentredNormal], correlated: Correlated | None = None
    ) -> Self:
        tied = list(correlated.columns) if correlated else []
        joined = sorted({*tied, *(i for i, p in enumerate(priors) if isinstance(p, CentredNormal))})
        each = [*priors]
        rows, centre = np.zeros((len(joined), len(priors))), np.zeros(len(priors))
        means, sds = np.empty((2, len(joined)))
        for k, i in enumerate(joined):
            prior, each[i], rows[k, i] = priors[i], Flat(), 1
            assert isinstance(prior, Normal | CentredNormal)
            means[k], sds[k] = prior.mean, prior.sd
            if isinstance(prior, CentredNormal):
                if prior.centre is None or len(prior.centre) != len(priors) - 1:
                    raise InputError(
                        "CentredNormal is the intercept's prior, and its centre has a value for "
                        "each other column. Give it in intercept=, and leave its centre out."
                    )
                rows[k] = np.insert(prior.centre, i, 1.0)
        scalar = cast("list[ScalarPrior]", each)
        if not joined:
            return cls(scalar, np.array([], dtype=int), None)
        centre[joined] = np.linalg.solve(rows[:, joined], means)
        log_scale = np.linalg.slogdet(rows[:, joined]).logabsdet - np.log(sds).sum()
        rows /= sds[:, None]
        if correlated:
            at, root = np.searchsorted(joined, tied), correlated.cholesky
            rows[at] = linalg.solve_triangular(root, rows[at], lower=True)
            log_scale -= np.log(np.diag(root)).sum()
        return cls(scalar, np.array(joined), GaussianRows(rows, float(log_scale), centre))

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
        """The prior as pseudo-observations, one for each coefficient that is not flat.

        A prior that is not Gaussian is approximated by one.
        """
        own = [i for i, prior in enumerate(self.each) if prior.proper]
        centre, sd = np.reshape([prior.typical for prior in self.each], (-1, 2)).T
        rows, log_scale = np.diag(1 / sd)[own], -np.log(sd[own]).sum()
        if (joint := self.joint) is None:
            return GaussianRows(rows, log_scale, centre)
        centre[self.joined] = joint.centre[self.joined]
        if (missing := joint.rows @ (joint.centre - centre)).any():
            centre[self.joined] += np.linalg.solve(joint.rows[:, self.joined], missing)
        return GaussianRows(np.vstack([rows, joint.rows]), log_scale + joint.log_scale, centre)

    def uncorrelated(self) -> tuple[list[ScalarPrior], Array]:
        """Where each joint row is one `CentredNormal`: the independent priors of T·w, and T."""
        each, rows = self.uncorrelated_rows()
        combinations = np.eye(len(each))
        combinations[self.joined] = rows
        return each, combinations

    def uncorrelated_rows(self) -> tuple[list[ScalarPrior], Array]:
        """The same with only the `joined` rows of T. The others are those of I."""
        each, rows = list(self.each), np.zeros((len(self.joined), len(self.each)))
        if joint := self.joint:
            for k, (i, target) in enumerate(zip(self.joined, joint.target, strict=True)):
                own = joint.rows[k, i]
                each[i], rows[k] = Normal(target / own, 1 / abs(own)), joint.rows[k] / own
        return each, rows

    @property
    def block(self) -> Block:
        return Block("coef", self.each, (len(self.each),), joint=self.joint)

    @property
    def flat_directions(self) -> Array:
        """(D, F): the directions along which the prior is flat. A centred intercept moves too."""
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
