"""Learn in warm-up how far to centre each element of a user's own model."""

import numpy as np

from posterity.densities.preconditioners import DiagonalPreconditioner
from posterity.problems.problem import Problem

_CHAINS, _TUNE, _DRAWS, _ACCEPTANCE = 4, 60, 16, 0.8
_MOST_ROUNDS = 4
_SETTLED = 0.2  # the mean change in the log of an element's scale


def recentred(problem: Problem, rng: np.random.Generator) -> Problem:
    """Short chains take turns with the learning. None of their draws is kept."""
    if (found := problem.recentred()) is None:
        return problem
    from posterity.inference.mcmc import nutpie

    problem, density = found
    density.start_over(rng)
    for _ in range(_MOST_ROUNDS):
        frame = density.preconditioner()
        chains = [
            nutpie.Chain(
                DiagonalPreconditioner(start, frame.packed[0]),
                rng.uniform(-1, 1, density.size),
                int(rng.integers(2**63)),
            )
            for start in density.latest(_CHAINS)
        ]
        points = nutpie.sample(density, chains, _DRAWS, _TUNE, _ACCEPTANCE)[0]
        if density.learn(points, rng) < _SETTLED:
            break
    return problem
