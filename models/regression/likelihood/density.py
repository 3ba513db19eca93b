"""A family and its terms as a tuned density."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import linalg

from posterity.core.data import Data
from posterity.core.rows import Rows
from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.space import Space
from posterity.densities.tuned import CompiledLikelihood, Likelihood, TunedDensity
from posterity.models.common import softmax_likelihood
from posterity.models.regression.families.parts.batches import InBatches
from posterity.models.regression.families.parts.linear import GaussianLinear
from posterity.models.regression.families.parts.working import usual_predictor
from posterity.models.regression.family import Family, InNumPy, Start
from posterity.models.regression.likelihood import in_numpy
from posterity.models.regression.term import Steps, Term
from posterity.models.regression.terms.class_fixed import ClassFixed
from posterity.models.regression.terms.fixed import Fixed
from posterity.models.regression.terms.parameter import ParameterFixed
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct

if TYPE_CHECKING:
    from posterity.models.regression.latent import Latent

_FAMILY_CELLS = 10  # roughly what a row's logarithms and exponentials cost
_MOST_BATCHED_ROWS, _MOST_BATCHED_SIZE = 20_000, 40  # beyond, loading the compiler repays itself


@struct
class Parts:
    """θ holds the family's parameters, each term's, the hyperparameters, then the effects."""

    data: Data
    family: Family
    fixed: Fixed
    others: tuple[Term, ...]
    linear: GaussianLinear | None
    latent: "Latent | None" = None

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.fixed, *self.others

    @cached_property
    def space(self) -> Space:
        own = (block for term in self.terms for block in term.blocks(self.data))
        hyperparameters = self.latent.blocks if self.latent else ()
        return Space(*self.family.parameters.blocks, *own, *hyperparameters)

    @property
    def predictors(self) -> list[str | None]:
        """The parameter that each predictor gives, with None for η."""
        own = self.fixed.by_class.count if isinstance(self.fixed, ClassFixed) else 1
        return [*[None] * own, *self.family.parameters.formulas]

    @property
    def pooled(self) -> Self:
        """Without the Gaussian terms."""
        return replace(self, latent=None)

    @property
    def proper(self) -> bool:
        own = all(prior.proper for prior in self.family.parameters.priors.values())
        return own and not any(
            term.prior.flat.any() for term in self.terms if isinstance(term, Fixed)
        )

    def density(self, definition: Callable[[], Any]) -> TunedDensity:
        """Of a model without Gaussian terms."""
        own = self.starts, self.derive, definition, self.proper
        return TunedDensity(self.space, self._likelihood(), *own)

    def derive(self, free: Parameters) -> Parameters:
        found = dict(self.latent.derive(free) if self.latent else {})
        for term in self.terms:
            found |= term.derive(self.data, free)
        return {**self.family.parameters.derive({**free, **found}), **found}

    def starts(self, rng: np.random.Generator) -> list[DensePreconditioner]:
        data, fixed = self.data, self.fixed
        guesses = (
            self.linear.starts() if self.linear else self.family.starts(data, fixed.prior, rng)
        )
        return [
            self._start(start, *own)
            for start in guesses
            for own in fixed.starts(data, start.coef, start.root)
        ]

    def _start(self, start: Start, theta: Array, axes: Array) -> DensePreconditioner:
        values, widths, own = [], [], self.family.parameters
        for name, prior in own.priors.items():
            typical, width = prior.typical
            narrowed = min(width, max(typical, 1) * self.data.statistics.count**-0.5)
            if not prior.proper and (unit := own.typical_factor(self.data, name)) != 1:
                typical = narrowed = narrowed / unit  # a flat prior says nothing of its size
            value, width = start.parameters.get(name, (typical, narrowed))
            values.append(value)
            widths.append(np.diag(np.atleast_1d(width)))
        further = [
            term.start(self.data, usual_predictor(self.family, self.data, term.parameter))
            for term in self.others
            if isinstance(term, ParameterFixed)
        ]
        values += [theta, *(coef for coef, _ in further)]
        widths += [axes, *(root for _, root in further)]
        return self.space.start(np.hstack(values), linalg.block_diag(*widths))

    def _likelihood(self) -> Likelihood:
        data, family, fixed = self.data, self.family, self.fixed
        if isinstance(fixed, ClassFixed) and fixed.by_class.is_softmax:
            own = data.x, data.y, fixed.basis
            concave = softmax_likelihood.concave_rows(*own, data.weights)
            if data.weights is None:
                found = softmax_likelihood.likelihood(
                    *own, fixed.prior.is_gaussian, self._by_driver()
                )
                return replace(found, concave=concave)
            found = replace(self._by_driver(), concave=concave)
        elif self.linear:
            rows, constant = self.linear.equivalent_rows()
            found = Likelihood(rows.x.size, lambda: self.compiled(rows, constant))
            if self.linear.conjugate:  # its prior is among those rows, and a batch would lack it
                return replace(found, log_prior=self.linear.conjugate_log_prior)
        elif isinstance(family, InNumPy) and family.in_numpy and self._only_coefficients:
            if data.passes is not None:
                found = in_numpy.streamed(family, data)
            else:
                rows = data.rows
                constant = self.family.constant(rows)
                found = in_numpy.in_memory(family, rows, constant, lambda: self.compiled(rows))
        else:
            return self._in_batches(
                replace(self._by_driver(), rows=data.count, on_rows=self._on_rows)
            )
        return replace(found, rows=data.count, on_rows=self._on_rows)

    def _by_driver(self) -> Likelihood:
        cost = (self.data.x.size + _FAMILY_CELLS * self.data.count) * self.predictors.count(None)
        return Likelihood(cost, lambda: self.compiled(self.data.rows))

    def _in_batches(self, compiled: Likelihood) -> Likelihood:
        family, own, rows = self.family, self.family.parameters, self.data.rows
        is_small = len(rows) <= _MOST_BATCHED_ROWS and self.space.size <= _MOST_BATCHED_SIZE
        is_plain = self._only_coefficients and rows.precisions is None
        if not (isinstance(family, InBatches) and is_small and is_plain):
            return compiled
        if not family.suits_batches(rows):
            return compiled
        sizes = {block.name: len(block.priors) for block in own.blocks}
        known = np.hstack([[own.numbers.get(n, np.nan)] * sizes.get(n, 1) for n in own.settings])
        return in_numpy.in_batches(family, rows, known, family.constant(rows), compiled)

    @property
    def _only_coefficients(self) -> bool:
        """Beside the family's own parameters."""
        own = sum(len(block.priors) for block in self.family.parameters.blocks)
        return self.space.size == own + len(self.data.layout.columns)

    def compiled(self, rows: Rows, constant: float = 0.0) -> CompiledLikelihood:
        from posterity.models.regression.likelihood import driver

        if self.family.takes_runs:
            rows = rows.take(np.argsort(rows.response, kind="stable"))
        elif self.latent:  # neighbours often share a level, and would wait for each other's sums
            rows = rows.take(np.argsort(np.arange(len(rows)) % (len(rows) // 8 + 1), kind="stable"))
        first, count = self.predictors.index, self.predictors.count(None)
        terms = [
            (term.steps(self.data, rows), term.size(self.data), first(term.parameter))
            for term in self.terms
        ]
        if self.latent:
            terms.append((Steps(None, None, np.empty((0, 0))), len(self.latent.inferred), 0))
            for each in self.latent.effects:
                own = each.steps(self.data, rows), each.term.count
                terms += [(*own, first(each.parameter) + k) for k in range(count)]
        return driver.assembled(driver.CompiledFamily(self.family, rows, count), terms, constant)

    def _on_rows(self, thetas: Array, positions: Array) -> Array:
        return self.compiled(self.data.rows.take(positions)).gradients(thetas)
