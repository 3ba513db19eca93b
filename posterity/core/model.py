"""What a model is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Self

import numpy as np

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.layout import Inputs, Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.core.spec import Spec
from posterity.core.variables import Variable
from posterity.numerics.arrays import Array, Parameters


@dataclass(frozen=True, eq=False)
class Solution:
    """A point estimate, as one draw of each variable."""

    parameters: Parameters
    checks: tuple[Check, ...] = ()
    records: Mapping[str, Array] = field(default_factory=dict)


class Model(Spec, ABC):
    """What is believed. A frozen dataclass that holds no data and no results.

    A model with a posterior also has `priors` and `pymc`. Those, and every faster or further
    answer, are the protocols in `posterity.problems.protocols`. All methods but `inputs` and
    `resolve` are called on the resolved model.
    """

    command: ClassVar[str]
    """Its name after `--model`."""
    title: ClassVar[str]
    default_method: ClassVar[str] = "auto"
    has_evidence: ClassVar[bool] = True
    """False where the posterior has copies that an engine's estimate would not count."""
    observes_inputs: ClassVar[bool] = False
    """Whether its likelihood covers the inputs too, rather than the response given them."""

    @property
    def needs(self) -> Literal["statistics", "passes", "rows"]:
        """The least that a fit can do with. A model that needs less than rows can stream."""
        return "rows"

    @property
    def memorises_rows(self) -> bool:
        """Whether its estimates are training rows, so that no file can leave those out."""
        return False

    @property
    @abstractmethod
    def inputs(self) -> Inputs:
        """What it needs from a table."""

    @abstractmethod
    def resolve(self, data: Data) -> Self:
        """The same model with every default filled in. Refuses data that give no posterior."""

    @abstractmethod
    def variables(self, layout: Layout) -> tuple[Variable, ...]:
        """What a fit estimates: the free and deterministic variables of any PyMC model."""

    @abstractmethod
    def predictive(self, data: Data, parameters: Parameters, rows: Rows) -> Predictive:
        """The distribution of the response at `rows`, under each draw."""


class PointModel(Model):
    """A model with no useful density. It solves and predicts, and has no posterior."""

    default_method = "solve"

    @abstractmethod
    def solve(self, data: Data, rng: np.random.Generator) -> Solution: ...

    def resolve(self, data: Data) -> Self:
        return self
