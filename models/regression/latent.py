"""All of a model's Gaussian terms, and the vectors that their hyperparameters share."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.layout import INTERCEPT, Layout
from posterity.core.variables import Variable
from posterity.densities.space import Block
from posterity.models.regression import term_settings
from posterity.models.regression.by_class import ByClass
from posterity.models.regression.gaussian_term import Default, GaussianTerm, Hyperparameter, Theta
from posterity.models.regression.term_kinds import term_class
from posterity.models.regression.terms.effects import ClassEffects, Effects
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.priors.base import ScalarPrior
from posterity.priors.settings import stated_size

_PARAMETER_SIZE = 0.5  # of a term in a parameter's formula, on the log scale


@struct
class Latent:
    """θ holds each term's hyperparameters in turn, the known ones too. So do the effects."""

    terms: tuple[GaussianTerm, ...]
    settings: Mapping[str, Any]
    by_class: ByClass | None = None
    is_saturated: bool = False
    """Whether the effects can fit nearly every row, and will as the family's dispersion falls."""

    @classmethod
    def of(cls, layout: Layout, settings: Mapping[str, Any], by_class: ByClass | None) -> Self:
        each = enumerate(layout.random)
        terms = tuple(term_class(spec.kind).of(spec, t, settings) for t, spec in each)
        return cls(terms, settings, by_class)

    @property
    def predictors(self) -> int:
        """How many have each term's effects. Those lie end to end."""
        return self.by_class.count if self.by_class else 1

    def copies(self, term: GaussianTerm) -> int:
        """How many times its `entries` repeat along the diagonal of Q."""
        return self.predictors * term.copies

    def defaults(self, data: Data, unit: float) -> Iterator[Default]:
        """`unit` is how far the fixed terms may leave η unexplained."""
        for term in self.terms:
            yield from term.defaults(data, 1.0 if term.spec.parameter else unit)

    @property
    def stated_sd(self) -> float:
        """The size that the user's settings give the groups' intercepts together."""
        specs = (t.spec for t in self.terms if INTERCEPT in t.spec.columns and not t.spec.parameter)
        keys = ((f"{INTERCEPT} | {spec.name}", spec.name) for spec in specs)
        sds = (term_settings.given(self.settings["group_sd"], each) for each in keys)
        return math.hypot(*map(stated_size, sds))

    @cached_property
    def hyperparameters(self) -> list[Hyperparameter]:
        return [each for term in self.terms for each in term.hyperparameters]

    @cached_property
    def owners(self) -> list[GaussianTerm]:
        """Of each hyperparameter."""
        return [term for term in self.terms for _ in term.hyperparameters]

    @cached_property
    def spans(self) -> list[slice]:
        """Of each term's effects."""
        return spans([self.predictors * term.count for term in self.terms])

    @property
    def count(self) -> int:
        return self.predictors * sum(term.count for term in self.terms)

    @cached_property
    def theta_spans(self) -> list[slice]:
        return spans([len(term.hyperparameters) for term in self.terms])

    def by_term(self, theta: Any) -> list[Theta]:
        return [theta[at] for at in self.theta_spans]

    @cached_property
    def _order(self) -> list[int]:
        """Positions in θ, for one vector after another."""
        each, names = self.hyperparameters, [each.variable for each in self.hyperparameters]
        return sorted(range(len(each)), key=lambda i: (names.index(names[i]), each[i].rank))

    @cached_property
    def inferred(self) -> list[int]:
        """Positions in θ, in the order of `blocks`."""
        return [i for i in self._order if isinstance(self.hyperparameters[i].setting, ScalarPrior)]

    @cached_property
    def _vectors(self) -> dict[str, dict[int, Hyperparameter]]:
        found: dict[str, dict[int, Hyperparameter]] = {}
        for i in self.inferred:
            found.setdefault(self.hyperparameters[i].variable, {})[i] = self.hyperparameters[i]
        return found

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(_block(list(own.values())) for own in self._vectors.values())

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """Of the hyperparameters."""
        found = []
        for name, own in self._vectors.items():
            first = next(iter(own.values()))
            dims = {first.dim or f"{name}_term": tuple(each.label for each in own.values())}
            variable = Variable(name, dims if first.label else {}, reported=not first.reported_as)
            found.append(replace(variable, has_plateau=first.has_plateau))
            found += [Variable(first.reported_as, dims)] if first.reported_as else []
        return tuple(found)

    @property
    def shown(self) -> dict[str, object]:
        """Each prior or known value, as the printed fit lists it."""
        each = (self.hyperparameters[i] for i in self._order)
        return dict(h.shown or (h.row, h.setting) for h in each)

    def theta(self, free: Mapping[str, Any]) -> Theta:
        """From NumPy's draws, or from PyMC's variables."""
        found: list[Any] = [each.setting for each in self.hyperparameters]
        for name, own in self._vectors.items():
            for at, i in enumerate(own):
                found[i] = free[name][..., at] if own[i].label else free[name]
        return found

    def thetas(self, free: Parameters, count: int) -> Array:
        """θ with a row for each draw."""
        columns = [np.broadcast_to(each, count) for each in self.theta(free)]
        return np.column_stack([np.empty((count, 0)), *columns])

    def derive(self, free: Mapping[str, Any], stack: Callable[..., Any] = np.stack) -> Parameters:
        """The reported variables that are not free ones."""
        names = {h.reported_as: own for own in self._vectors.values() for h in own.values()}
        if not any(names):
            return {}
        each = zip(self.terms, self.by_term(self.theta(free)), strict=True)
        values = [value for term, theta in each for value in term.reported(theta)]
        return {name: stack([values[i] for i in own], -1) for name, own in names.items() if name}

    @cached_property
    def effects(self) -> list[Effects]:
        """Each term's part of its predictor."""
        kind = partial(ClassEffects, count=self.predictors) if self.by_class else Effects
        return [kind(term, partial(self._theta_of, term.place)) for term in self.terms]

    def _theta_of(self, place: int, free: Mapping[str, Any]) -> Theta:
        return self.theta(free)[self.theta_spans[place]]

    def pymc(self, pm: Any) -> None:
        """Add the hyperparameters to the enclosing model."""
        from posterity.models.common.coefficients_pymc import coefficient_variable

        dims = {variable.name: dim for variable in self.variables for dim in variable.dims}
        free = {
            b.name: coefficient_variable(b.name, dims[b.name], b.priors)
            if b.shape
            else b.priors[0].pymc(b.name)
            for b in self.blocks
        }
        for name, values in self.derive(free, pm.math.stack).items():
            pm.Deterministic(name, values, dims=dims[name])

    def named(self, effects: Array) -> Parameters:
        """The reported effects, from draws (S, count) of the engines'."""
        found = {}
        each = [(own.term, variable) for own in self.effects for variable in own.variables]
        for (term, variable), at in zip(each, spans([t.count for t, _ in each]), strict=True):
            own = (
                effects[:, at] if term.to_reported is None else effects[:, at] @ term.to_reported.T
            )
            found[variable.name] = own.reshape(len(effects), *variable.shape)
        return found

    def start(self, data: Data, size: float) -> tuple[Array, Array]:
        """A guess at the inferred hyperparameters, where each moves η by `size`, and their axes."""
        sizes, values, widths = [s for term in self.terms for s in term.sizes(data)], [], []
        for i in self.inferred:
            own, term = self.hyperparameters[i], self.owners[i]
            assert isinstance(own.setting, ScalarPrior)
            typical, width = own.setting.typical
            sd = (_PARAMETER_SIZE if term.spec.parameter else size) / sizes[i]
            values.append(min(sd, typical + 2 * width) if own.is_sd else typical)
            sds = max(sum(each.is_sd for each in term.hyperparameters), 1)
            shared = self.predictors * term.count / sds
            precision = min(shared, data.statistics.count) + 1
            widths.append((values[-1] if own.support else width) / precision**0.5)
            values[-1], widths[-1] = own.start or (values[-1], widths[-1])
        return np.array(values), np.diag(widths)


def _block(each: Sequence[Hyperparameter]) -> Block:
    first, priors = each[0], [own.setting for own in each]
    shape = (len(each),) if first.label else ()
    return Block(first.variable, priors, shape, first.support, has_plateau=first.has_plateau)  # type: ignore[arg-type]


def spans(sizes: Sequence[int]) -> list[slice]:
    """Of parts that lie end to end."""
    ends = np.cumsum([0, *sizes]).tolist()
    return list(map(slice, ends[:-1], ends[1:]))
