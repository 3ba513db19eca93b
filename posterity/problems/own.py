"""A user's own PyMC model as a problem, live or loaded from a file."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from posterity.core.checks import Check
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.variables import Variable
from posterity.densities.density import Density
from posterity.densities.pymc.context import outside_any_model
from posterity.numerics.arrays import Parameters
from posterity.numerics.threads import sole_use_of_pytensor
from posterity.problems.description import Definition
from posterity.problems.own_observations import NO_GRAPH, PyMCObservations, SavedObservations
from posterity.problems.problem import Problem

if TYPE_CHECKING:
    from posterity.densities.pymc.density import PyMCDensity
    from posterity.densities.pymc.rewrites.centring import RecentredDensity


class PyMCProblem(Problem):
    """It would see later changes to the model's data, so `pose` gives it a copy of the model."""

    def __init__(self, model: Any) -> None:
        from posterity.densities.pymc.density import PyMCDensity
        from posterity.densities.pymc.normalisation import unnormalised
        from posterity.densities.pymc.rewrites.relabelling import Relabelling

        with outside_any_model(), sole_use_of_pytensor():
            self._whole = whole = PyMCDensity(model)
            whole.refuse_randomness()
            whole.refuse_bad_indices()
            self._observations = PyMCObservations(model)
            self._unnormalised = tuple(unnormalised(whole))
            self._density = self._for_engines()
            found = None if self.needs_sweeps else Relabelling.of(self._density)
            self._density.symmetry = found
        self._relabelled = found.sentences if found else ()
        self._density.proper &= all(part.drawable for part in self._unnormalised)
        self.has_evidence = not self._unnormalised
        self._sampled: RecentredDensity | None = None

    def _for_engines(self) -> "PyMCDensity":
        return self._whole

    @property
    def pymc_model(self) -> Any:
        return self._density.model

    @property
    def density(self) -> Density:
        return self._sampled or self._density

    @cached_property
    def _recentred(self) -> "RecentredDensity | None":
        from posterity.densities.pymc.rewrites.centring import RecentredDensity

        return RecentredDensity.of(self._density)

    def recentred(self) -> "tuple[Problem, RecentredDensity] | None":
        if self._sampled or not (density := self._recentred):
            return None
        problem = copy(self)
        problem._sampled = density
        return problem, density

    @property
    def rewrites(self) -> tuple[str, ...]:
        return self._relabelled + ((self._sampled.sentence,) if self._sampled else ())

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self._density.variables

    @property
    def observations(self) -> PyMCObservations:
        return self._observations

    @property
    def labels(self) -> dict[str, Any]:
        labels = super().labels
        # Dates must stay dates, or PyMC would take the changed labels for new data.
        for dim, own in self.pymc_model.coords.items():
            if dim in labels and own is not None:
                labels[dim] = pd.Index(own, tupleize_cols=False)
        return labels

    def definition(self) -> Definition:
        from pymc.printing import str_for_dist

        return Definition(
            likelihood=tuple(map(str_for_dist, self.pymc_model.observed_RVs)),
            priors=tuple(map(str_for_dist, self.pymc_model.free_RVs)),
        )

    def notes(self, posterior: Posterior) -> tuple[str, ...]:
        return tuple(part.note for part in self._unnormalised if not part.loses_mass)

    def checks(self, posterior: Posterior) -> tuple[Check, ...]:
        causes = [part.cause for part in self._unnormalised if part.loses_mass]
        return tuple(Check.at_most("priors with point masses", 1, 0, cause) for cause in causes)

    def _posed(self, model: Any) -> "PyMCProblem":
        return type(self)(model)

    def simulated_copies(self, examples: Parameters) -> Callable[[Parameters], Problem]:
        import pymc as pm
        import pytensor

        # Shared variables let one compiled density serve every simulation.
        shared = {name: pytensor.shared(values[0]) for name, values in examples.items()}
        reusable = self._posed(pm.observe(self.pymc_model, shared))
        reusable._density.symmetry = None  # the draws must have labels as arbitrary as the truth's

        def refilled(observed: Parameters) -> Problem:
            for name, variable in shared.items():
                variable.set_value(observed[name])
            return reusable

        return refilled


class SavedProblem(Problem):
    """What a file keeps of a `PyMCProblem`: its variables and ArviZ's `groups`, but no graph."""

    pymc_model = None
    why_unverifiable = (
        "A saved fit of your own PyMC model has no graph to verify. "
        "In Python, pass verify=po.verify(model) to po.report."
    )

    def __init__(self, variables: tuple[Variable, ...], groups: Mapping[str, Any]) -> None:
        self._variables, self._groups = variables, groups

    @property
    def density(self) -> Density:
        raise InputError(NO_GRAPH)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self._variables

    @property
    def observations(self) -> SavedObservations:
        return SavedObservations(self._groups)

    def definition(self) -> Definition:
        return Definition(
            if_no_priors="A saved fit of your own PyMC model does not hold its priors."
        )

    def simulated_copies(self, examples: Parameters) -> Callable[[Parameters], Problem]:
        raise InputError(NO_GRAPH)
