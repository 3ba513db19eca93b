"""What a covariance function is, and how sums and products of them are built."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from posterity.core.errors import InputError, counted
from posterity.core.spec import Spec, whole_number
from posterity.distributions.gaussian import covariance_root
from posterity.kernels.inputs import Names, columns_of, read
from posterity.kernels.pairs import Pairs, Terms, combine
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.numerics.threads import sole_use_of_pytensor
from posterity.priors import Exponential, HalfNormal
from posterity.priors.base import ScalarPrior
from posterity.priors.settings import positive_setting

type Values = Mapping[str, Any]
"""A kernel's settings by name: a number, or a vector for one that is per input."""

_MOST_TERMS = 64
_MOST_DRAWN_ROWS, _MOST_CELLS = 5000, 250_000_000


@struct
class Extent:
    """What default priors are scaled to. Each array has one number for each input."""

    centre: Array
    sd: Array
    """Each input's residual sd given the other inputs, which bounds its slope."""
    spacing: Array
    span: Array
    filled: Array
    """The span, or less if outliers or wide gaps make up most of it."""
    response_sd: float
    may_switch_off: bool = False
    """Whether only a long lengthscale can say that one of these inputs does not matter."""
    heavy_tails: bool = False
    """On a link's scale, where the response's spread does not bound the function's."""

    def amplitude(self, per: float = 1.0) -> ScalarPrior:
        """The default prior of the function's sd, or of its slope `per` so much of an input."""
        width = 2 * self.response_sd / per
        return Exponential(1 / width) if self.heavy_tails else HalfNormal(width)


class Kernel(Spec, ABC):
    """A covariance function. Join kernels with + and *."""

    @property
    @abstractmethod
    def leaves(self) -> tuple["Leaf", ...]: ...

    @property
    @abstractmethod
    def terms(self) -> Terms: ...

    @abstractmethod
    def with_leaves(self, leaves: Iterator["Leaf"]) -> "Kernel": ...

    def __call__(self, x: Any, other: Any = None) -> Array:
        """K(x, other), or K(x, x). Each is a vector, or an array or table with a column per input.

        Every setting must be a number, but an amplitude that is left out is 1.
        """

        def refuse(prior: ScalarPrior) -> Array:
            raise InputError(
                f"A kernel's matrix needs numbers, and {self} has the prior {prior}. Give a number "
                "in its place, or draw functions with .draws(x)."
            )

        a, names = read(x)
        b = a if other is None else read(other, names)[0]
        if a.shape[1] != b.shape[1]:
            raise InputError(
                f"The two sets of rows have {a.shape[1]} and {b.shape[1]} inputs. Give both the "
                "same."
            )
        if len(a) * len(b) > _MOST_CELLS:
            raise InputError(
                f"A {len(a):,} × {len(b):,} matrix is past the limit of 2 GB. Ask for it in pieces."
            )
        return _Evaluated(self, names, a.shape[1], refuse).matrix(0, a, b)

    def draws(self, x: Any, draws: int = 20, seed: int | None = None) -> Array:
        """(draws, rows): functions from GP(0, kernel) at `x`. Priors are drawn anew for each."""
        count = whole_number("draws", draws, most=10_000)
        rng = np.random.default_rng(seed if seed is None else whole_number("seed", seed, least=0))
        a, names = read(x)
        if len(a) > _MOST_DRAWN_ROWS:
            raise InputError(
                f"Joint draws take up to {_MOST_DRAWN_ROWS:,} rows. Use a coarser grid."
            )

        def drawn(prior: ScalarPrior) -> Array:
            if not prior.proper:
                raise InputError("A flat prior cannot be drawn from. Give proper priors.")
            import pymc as pm

            with sole_use_of_pytensor():
                return np.asarray(pm.draw(prior.pymc(shape=count), 1, rng, mode="FAST_COMPILE"))

        kernel = _Evaluated(self, names, a.shape[1], drawn)
        varies = any(len(values) > 1 for own in kernel.settings for values in own.values())
        functions = rng.standard_normal((count, len(a)))
        for draw, some in enumerate(functions[:, None] if varies else [functions]):
            some[:] = some @ covariance_root(kernel.matrix(draw, a, a)).T
        return functions

    def __add__(self, other: "Kernel") -> "Kernel":
        return KernelSum(self, other)

    def __mul__(self, other: "Kernel") -> "Kernel":
        return KernelProduct(self, other)


@dataclass(frozen=True)
class _Joined(Kernel):
    left: Kernel
    right: Kernel

    def __post_init__(self) -> None:
        for side in (self.left, self.right):
            if not isinstance(side, Kernel):
                raise InputError(
                    f"Only kernels can be joined, not {side!r}. Scale one by its amplitude=."
                )
        if len(self.terms) > _MOST_TERMS or len(self.leaves) > _MOST_TERMS:
            raise InputError(f"A kernel may have at most {_MOST_TERMS} parts, multiplied out.")

    @property
    def leaves(self) -> tuple["Leaf", ...]:
        return self.left.leaves + self.right.leaves

    @property
    def _right_terms(self) -> Terms:
        first = len(self.left.leaves)
        return [tuple(first + i for i in term) for term in self.right.terms]

    def with_leaves(self, leaves: Iterator["Leaf"]) -> Kernel:
        return type(self)(self.left.with_leaves(leaves), self.right.with_leaves(leaves))


class KernelSum(_Joined, tag="KernelSum"):
    @property
    def terms(self) -> Terms:
        return self.left.terms + self._right_terms

    def __str__(self) -> str:
        return f"{self.left} + {self.right}"


class KernelProduct(_Joined, tag="KernelProduct"):
    @property
    def terms(self) -> Terms:
        return [a + b for a, b in itertools.product(self.left.terms, self._right_terms)]

    def __str__(self) -> str:
        sides = self.left, self.right
        return " * ".join(
            f"({side})" if isinstance(side, KernelSum) else str(side) for side in sides
        )


@dataclass(frozen=True)
class Leaf(Kernel):
    """One kernel. Each setting is a prior (infer it), a number (it is known) or None (default).

    `inputs` names the columns or terms that it reads. By default it reads them all.
    """

    _: KW_ONLY
    inputs: tuple[str, ...] | None = None

    settings: ClassVar[tuple[str, ...]]
    per_input: ClassVar[tuple[str, ...]] = ()
    """The settings that have one value for each input."""
    may_be_zero: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        if self.inputs is not None:
            self._store(
                inputs=(self.inputs,) if isinstance(self.inputs, str) else tuple(self.inputs)
            )
        for name in self.settings:
            label, value = f"{type(self).__name__}'s {name}", getattr(self, name)
            if name in self.per_input and isinstance(value, list | tuple | np.ndarray):
                each = tuple(positive_setting(label, item) for item in value)
                if len({type(item) for item in each}) != 1 or each[0] is None:
                    raise InputError(f"{label} must be all numbers, or all priors of one family.")
                self._store(**{name: each})
            elif name in self.may_be_zero and value == 0:
                self._store(**{name: 0.0})
            else:
                self._store(**{name: positive_setting(label, value)})

    @property
    def leaves(self) -> tuple["Leaf", ...]:
        return (self,)

    @property
    def terms(self) -> Terms:
        return [(0,)]

    def with_leaves(self, leaves: Iterator["Leaf"]) -> Kernel:
        return next(leaves)

    def each(self, name: str, given: Any, size: int) -> tuple[Any, ...]:
        """A setting that is per input, with a value for each of `size` inputs."""
        values = given if isinstance(given, tuple) else (given,) * size
        if len(values) != size:
            raise InputError(
                f"{type(self).__name__}'s {name} has {len(values)} values, but the kernel "
                f"reads {counted(size, 'input')}. Give one value, or one for each."
            )
        return values

    @abstractmethod
    def defaults(self, extent: Extent) -> dict[str, ScalarPrior | tuple[Any, ...]]:
        """A default for each field that is None."""

    @abstractmethod
    def matrix(self, pairs: Pairs, values: Values) -> Array:
        """Its value at each pair, newly allocated."""

    @abstractmethod
    def gradient(self, pairs: Pairs, values: Values, matrix: Array, weights: Array) -> Values:
        """For each setting, the derivative of Σ weights·matrix, over some rows with themselves."""

    @abstractmethod
    def pymc(self, cov: Any, size: int, values: Values) -> Any:
        """The same kernel from `pm.gp.cov`, over `size` inputs measured from `origin`."""

    def origin(self, x: Array) -> Array:
        return np.asarray(x.mean(axis=0))

    def diagonal(self, x: Array, values: Values) -> Array:
        """(R,), or (R, S) where `values` hold draws."""
        return np.asarray(np.multiply.outer(np.ones(len(x)), values["amplitude"] ** 2))

    def guess(self, setting: str, x: Array, y: Array, extent: Extent, share: float) -> Any:
        """A starting value, or None for the default prior's. `share` runs from short to long."""
        return None


class _Evaluated:
    """A kernel with numbers for its settings: one for a known setting, and draws for a prior."""

    def __init__(
        self, kernel: Kernel, names: Names, size: int, from_prior: Callable[[ScalarPrior], Array]
    ) -> None:
        def numbers(leaf: Leaf, name: str, given: object) -> Array:
            if given is None and name != "amplitude":
                raise InputError(
                    f"{type(leaf).__name__}'s {name} has no default without data. Give it a "
                    f"number, as in {type(leaf).__name__}({name}=1)."
                )
            if isinstance(given, ScalarPrior):
                return from_prior(given)
            return np.array([1.0 if given is None else given])

        def setting(leaf: Leaf, name: str, inputs: int) -> Array:
            if name not in leaf.per_input:
                return numbers(leaf, name, getattr(leaf, name))
            each = leaf.each(name, getattr(leaf, name), inputs)
            return np.column_stack([numbers(leaf, name, given) for given in each])

        self.kernel = kernel
        self.columns = [columns_of(leaf.inputs, names, size) for leaf in kernel.leaves]
        self.settings = [
            {name: setting(leaf, name, len(at)) for name in leaf.settings}
            for leaf, at in zip(kernel.leaves, self.columns, strict=True)
        ]

    def matrix(self, draw: int, a: Array, b: Array) -> Array:
        parts = [
            leaf.matrix(Pairs(a[:, at], b[:, at]), {k: v[draw % len(v)] for k, v in own.items()})
            for leaf, at, own in zip(self.kernel.leaves, self.columns, self.settings, strict=True)
        ]
        return np.asarray(combine(parts, self.kernel.terms))
