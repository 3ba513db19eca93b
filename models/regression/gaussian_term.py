"""What a Gaussian term is: effects b ~ N(0, Q⁻¹), where Q is sparse and has hyperparameters θ.

A term describes the effects of one level. With `| g`, each level of g gets an independent copy.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import CallRows, Label, RandomTerm
from posterity.core.rows import RandomRows
from posterity.core.variables import Variable
from posterity.models.regression.term_kinds import KINDS
from posterity.numerics.arrays import Array, Sparse
from posterity.numerics.structs import struct
from posterity.priors import Beta, Exponential, LogNormal, Normal
from posterity.priors.base import ScalarPrior, Support

type Theta = Sequence[Any] | Array
"""A value for each of a term's hyperparameters: a number, draws (S,), or a PyMC expression."""

type Normals = Callable[[float], Array]
"""Standard normals (S,) for a key, such as a time. They are the same whenever that key is given."""

UNSEEN = -1
_RIDGE = 1e-8
SD_WIDTH = 1.5
"""The mean of an sd's default prior, for each unit that the fixed terms leave unexplained."""


class Design(NamedTuple):
    """Row n adds Σ values[n, k]·b[places[n, k]] to η. Both are (N, K).

    `places` is None if every row has every effect. A row that the fitted effects do not determine
    has `UNSEEN` as its first place.
    """

    places: Array | None
    values: Array


class Entries(NamedTuple):
    """Q[row, column] adds up factor × coefficient[which]. Give only one triangle."""

    row: Array
    column: Array
    which: Array | int = 0
    factor: Array | float = 1.0


@dataclass(frozen=True)
class Hyperparameter:
    """One element of a vector that the terms share, such as `group_sd`.

    One with no label is a variable of its own.
    """

    variable: str
    label: str
    setting: ScalarPrior | float
    support: Support = Support.POSITIVE
    dim: str = ""
    rank: tuple[int, ...] = ()
    """Its place in that vector, if it is not the terms' order."""
    reported_as: str | None = None
    """The variable that the summary has in its place. `GaussianTerm.reported` gives its values."""
    shown: tuple[str, object] | None = None
    """Its entry in `fit.priors`, if that is not its row of the summary and its setting."""
    start: tuple[float, float] | None = None
    """Where searches start, and a rough width, if the term knows better than the prior."""
    has_plateau: bool = False
    """As in `Variable`."""

    def __post_init__(self) -> None:
        (low, high), own = self.support.bounds, self.setting
        if not (own.support >= self.support if isinstance(own, ScalarPrior) else low < own < high):
            raise InputError(
                f"{self.reported_as or self.variable} lies strictly between {low:g} and {high:g}, "
                f"and {own} does not. Give a number or a prior in that range."
            )

    @property
    def is_sd(self) -> bool:
        return self.variable.endswith(("_sd", "amplitude"))

    @property
    def row(self) -> str:
        return f"{self.variable}[{self.label}]" if self.label else self.variable


class Default(NamedTuple):
    """A prior, and the keys of a setting that replace it. It is kept under the first."""

    setting: str
    keys: tuple[str, ...]
    prior: object
    completes: bool = False
    """Whether it holds what the user gave, with the gaps filled in, and so is not replaced."""


@struct
class GaussianTerm(ABC):
    """The subclass `Name`, in `gaussian_terms/name.py`, gives formulas the call `name(x, … | g)`.

    `place` is its position in `Layout.random`. `settings` are the model's priors, by name and term.
    """

    spec: RandomTerm
    place: int
    settings: Mapping[str, Any]

    supports: ClassVar[Mapping[str, Support]] = {}
    """Its hyperparameters, in the order of θ. The name of an sd ends in `_sd`."""

    is_ragged: ClassVar[bool] = False
    """Whether its levels have unlike effects. It then describes those of all levels together, and x
    ends with a column for the row's level, in which −1 is a new one."""

    interpolates: ClassVar[bool] = False
    """Whether it can take any value at each distinct input, so that copied rows leave no noise."""

    has_slope: ClassVar[bool] = False
    """Whether a call's effects have a derivative by its inputs. If not, slopes hold them fixed."""

    def __init_subclass__(cls, is_call: bool = True) -> None:
        if is_call:
            KINDS[cls.__name__.lower()] = cls

    @classmethod
    def of(cls, spec: RandomTerm, place: int, settings: Mapping[str, Any]) -> "GaussianTerm":
        return cls(spec, place, settings)

    @staticmethod
    def learn(rows: CallRows) -> dict[str, Any]:
        """`spec.state`, from the fitted rows. Any other arguments are the call's keywords."""
        return {}

    @property
    @abstractmethod
    def labels(self) -> Sequence[Label]:
        """Of one level's effects."""

    @abstractmethod
    def design(self, x: Array) -> Design:
        """For rows with these inputs (N, D)."""

    @property
    @abstractmethod
    def entries(self) -> Entries: ...

    @property
    def constants(self) -> Sequence[float] | Array:
        """Any numbers that `precision` needs."""
        return ()

    @staticmethod
    @abstractmethod
    def precision(theta: Array, constants: Array, coefficients: Array) -> float:
        """Fill in the coefficients of Q and return log|Q|, in plain loops that numba compiles."""

    @abstractmethod
    def pymc(self, pm: Any, theta: Theta, name: str, dims: tuple[str, ...]) -> Any:
        """The definition: b as a variable of the enclosing model. Any levels are its first dim."""

    @property
    def constraints(self) -> Sparse:
        """Rows with no cell in common, each of which times one level's effects is 0.

        Q may then be singular, and log|Q| is taken on the effects that remain possible.
        """
        return sparse.csr_array((0, self.count // self.copies))

    def unseen(self, effects: Array, theta: Theta, x: Array, normal: Normals) -> Array:
        """(S, R): draws at the inputs x that are `UNSEEN`, given one level's effects (S, K)."""
        raise NotImplementedError(f"{type(self).__name__} marks rows UNSEEN, so it needs unseen().")

    def unseen_mean(self, theta: Theta, x: Array) -> Design:
        """Under one θ: the mean of `unseen`, from one level's effects. It is linear in those."""
        size = self.shape[1]
        each = [np.full(size, value) for value in theta]
        return Design(None, self.unseen(np.eye(size), each, x, lambda _: np.zeros(size)).T)

    def unseen_variance(self, theta: Theta, x: Array) -> Array:
        """(S, R): that of `unseen`. It is linear in its normals too, so each shows its share."""
        none, keys = np.zeros((len(theta[0]), self.shape[1])), dict[float, Array]()
        found = self.unseen(none, theta, x, lambda key: keys.setdefault(key, none[:, 0]))
        for own in keys:
            found += self.unseen(none, theta, x, lambda key: none[:, 0] + (key == own)) ** 2  # noqa: B023
        return found

    def default_priors(self, unit: float) -> Mapping[str, Any]:
        """For each of `supports`. `unit` is how far the fixed terms may leave η unexplained."""
        sd, usual = Exponential(1 / (SD_WIDTH * unit)), (Normal(0, 1), LogNormal(0, 1), Beta(1, 1))
        return {n: sd if n.endswith("_sd") else usual[own] for n, own in self.supports.items()}

    @property
    def totals(self) -> Sequence[Label]:
        """The rows of `group_effects`. If the effects are several runs of these, those add up."""
        return self.labels

    def description(self) -> tuple[str, ...]:
        """Any lines for the printed fit."""
        return ()

    # What follows has defaults that groups and smooths replace.

    def defaults(self, data: Data, unit: float) -> Iterator[Default]:
        for name, prior in self.default_priors(unit).items():
            yield Default(name, (self.spec.name,), prior)

    @cached_property
    def hyperparameters(self) -> Sequence[Hyperparameter]:
        """Of the resolved model, in the order of θ."""
        label, each = self.spec.name, self.supports.items()
        return [Hyperparameter(name, label, self.setting(name), support) for name, support in each]

    def sizes(self, data: Data) -> Sequence[float]:
        """For each sd in θ, roughly how far a value of 1 moves η."""
        return [1.0] * len(self.hyperparameters)

    def reported(self, theta: Theta) -> Theta:
        return theta

    def from_search(self, theta: Array, data: Data, margin: float) -> Array:
        """θ from that of a search for a point estimate, in which an sd may be negative.

        Shares stay this `margin` from 0 and 1, where Q may be infinite.
        """
        is_sd, is_share = zip(
            *((h.is_sd, h.support is Support.UNIT) for h in self.hyperparameters), strict=True
        )
        return np.select([is_sd, is_share], [np.abs(theta), theta.clip(margin, 1 - margin)], theta)

    @property
    def copies(self) -> int:
        """How many times `entries` repeats along the diagonal of Q."""
        return self.shape[0]

    @property
    def to_reported(self) -> Sparse | None:
        """Any map from the effects that Q is the precision of to the model's. It keeps volumes."""
        return None

    def root(self, theta: Theta, draws: int) -> Array:
        """(S, K, K): Λ, where ΛΛᵀ is the covariance of a new level's effects."""
        (row, column, which, factor), size = np.broadcast_arrays(*self.entries), self.shape[1]
        coefficients = self._coefficients(theta, draws)
        lower, cells = np.zeros((draws, size, size)), np.sort([row, column], axis=0)
        np.add.at(lower.T, tuple(cells), (factor * coefficients[:, which]).T)
        return np.linalg.inv(np.linalg.cholesky(lower)).mT

    def given_the_rest(self, effects: Array, theta: Theta, places: Array) -> tuple[Array, Array]:
        """For the effects at each row of `places` (R, W), given all others: how far they are from
        their mean (S, R, W), and their covariance (S, R or 1, W, W). Constraints are ignored.
        """
        row, column, which, factor = np.broadcast_arrays(*self.entries)
        ends = np.array([np.r_[row, column], np.r_[column, row]])
        which, factor = np.tile(which, 2), np.tile(factor / (1 + (row == column)), 2)
        own, width = places.ravel() % (size := self.count // self.copies), places.shape[1]
        marks = np.ones(len(which)), (ends[0], np.arange(len(which)))
        at, entry = sparse.csr_array(marks, (size, len(which)))[own].nonzero()
        cells = self._coefficients(theta, len(effects))[:, which[entry]] * factor[entry]
        others = ends[1, entry] + (places.ravel() - own)[at]
        sums = sparse.csr_array((np.ones(len(at)), (np.arange(len(at)), at)), (len(at), len(own)))
        parts = effects.reshape(len(effects), -1)[:, others], *(others == places[at // width].T)
        found = np.stack([(cells * each) @ sums for each in parts], -1)
        found = found.reshape(len(effects), *places.shape, -1)
        cov = np.linalg.inv(found[..., 1:] * (1 + _RIDGE * np.eye(width)))  # a place may repeat
        return np.matvec(cov, found[..., 0]), cov

    # What follows is derived from the above.

    def _coefficients(self, theta: Theta, draws: int) -> Array:
        """Of Q, with a row for each draw."""
        from posterity.numerics.jit import compiled_once

        found = np.zeros((draws, np.max(self.entries.which) + 1))
        constants, precision = np.array(self.constants, float), compiled_once(type(self).precision)
        thetas = np.column_stack([np.broadcast_to(each, draws) for each in theta])
        for own, out in zip(thetas.astype(float), found, strict=True):
            precision(own, constants, out)
        return found

    def setting(self, name: str) -> Any:
        """A hyperparameter's prior or known value."""
        return self.settings[name][self.spec.name]

    @cached_property
    def shape(self) -> tuple[int, int]:
        return 1 if self.is_ragged else max(len(self.spec.levels), 1), len(self.labels)

    @property
    def count(self) -> int:
        """Of its effects, which lie level by level."""
        return self.shape[0] * self.shape[1]

    @cached_property
    def variable(self) -> Variable:
        spec = self.spec
        stem = spec.name.replace("/", "_").replace(": ", "_").lstrip(":")  # for netCDF and PyMC
        dims: dict[str, Sequence[Label]] = (
            {f"{stem}_level": spec.levels} if self._has_levels else {}
        )
        dims[f"{stem}_term"] = tuple(self.labels)
        return Variable(f"{stem}_effect", dims, reported=False, is_effect=True)

    @property
    def _has_levels(self) -> bool:
        return bool(self.spec.levels) and not self.is_ragged

    def arguments(self, rows: RandomRows) -> Array:
        """The x of `design` and `unseen`."""
        x = rows.z if rows.inputs is None else rows.inputs
        return np.column_stack([x, rows.codes.clip(-1)]) if self.is_ragged else x

    def in_level(self, rows: RandomRows) -> Design:
        """`design` at these rows, whatever their levels."""
        places, values = self.design(self.arguments(rows))
        return Design(places, values if rows.inputs is None else values * rows.z)

    def is_unseen(self, rows: RandomRows) -> Array:
        places = None if rows.inputs is None else self.in_level(rows).places
        return np.zeros(len(rows.codes), bool) if places is None else places[:, 0] == UNSEEN

    def located(self, rows: RandomRows, *, reported: bool = False) -> Design:
        """Over the effects of all levels: the engines', or the `reported` ones.

        A row that is unseen, or of a new level, gets values of 0.
        """
        places, values = self.in_level(rows)
        if places is None and not self._has_levels:
            return Design(None, values)
        places = np.arange(self.shape[1])[None] if places is None else places
        known = (rows.codes[:, None] >= 0) & (places[:, :1] != UNSEEN)
        firsts = rows.codes[:, None] * self.shape[1] * self._has_levels
        return Design(known * (firsts + places), known * values)

    def matrix(self, rows: RandomRows, *, reported: bool = False) -> Sparse:
        """The same as Z, (N, count)."""
        places, values = self.located(rows, reported=reported)
        if places is None:
            return values
        ends = np.arange(len(values) + 1) * values.shape[1]
        return sparse.csr_array((values.ravel(), places.ravel(), ends), (len(values), self.count))


class OnColumns(GaussianTerm, is_call=False):
    """One whose columns the formula builds, with an effect for each in every level."""

    @property
    def labels(self) -> Sequence[str]:
        return self.spec.columns

    def design(self, x: Array) -> Design:
        return Design(None, x)
