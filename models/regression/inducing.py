"""The points at which a `gp()` term has effects, and how other points follow from those."""

from dataclasses import dataclass

from posterity.core.spec import Spec
from posterity.numerics.arrays import Matrix


@dataclass(frozen=True, repr=False)
class Inducing(Spec, tag="Inducing"):
    """The effects are the function at the `points`, plus noise that keeps their matrix definite."""

    points: Matrix
    jitter: float
    """That noise's variance, as a share of the function's."""
    start: tuple[float, ...]
    """A likely θ."""
    thetas: Matrix = ()
    """The kernel that interpolates is the average over these. With none, each row is at a point."""
    reach: float = 0.0
    """The most variance that this interpolation leaves out at a fitted row."""
    digest: int = 0
    """Of the rows and the kernel that the points were chosen for."""

    def __repr__(self) -> str:
        return f"<{len(self.points):,} points>"

    __str__ = __repr__
