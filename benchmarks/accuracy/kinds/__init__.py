"""Each kind makes a problem from a generator."""

import numpy as np

from benchmarks.accuracy.kinds import (
    dependence,
    families,
    mixtures,
    multilevel,
    own_models,
    processes,
    shrinkage,
    small,
    wide,
)
from benchmarks.accuracy.problem import Problem

# A kind's place seeds its problems, so new kinds go last.
KINDS = {
    kind.__name__: kind
    for kind in (
        small.ordinary_labels,
        small.separated_classes,
        small.noisy_labels,
        small.heavy_tailed_line,
        small.sparse_counts,
        small.signal_or_noise,
        mixtures.overlapping_components,
        families.detection_limits,
        families.rival_lines,
        families.rare_successes,
        families.excess_zeros,
        families.skewed_amounts,
        families.censored_times,
        families.extreme_proportions,
        families.sparse_ratings,
        multilevel.few_groups,
        multilevel.few_slopes,
        multilevel.tiny_groups,
        multilevel.few_groups_of_counts,
        multilevel.tiny_groups_of_labels,
        own_models.unknown_frequency,
        own_models.vague_priors,
        wide.wide_labels,
        wide.wide_lasso,
        wide.many_rates,
        dependence.rival_smooths,
        dependence.short_series,
        dependence.small_maps,
        dependence.dependent_counts,
        dependence.correlated_noise,
        processes.latent_process,
        processes.large_process,
        families.proportional_hazards,
        families.hurdles,
        families.further_counts,
        shrinkage.sparse_slopes,
        mixtures.three_components,
        mixtures.own_mixture,
        own_models.centred_groups,
        own_models.change_point,
    )
}


def seeded(kind: str, seed: int) -> tuple[Problem, np.random.Generator]:
    """The problem, and a generator for its reference."""
    rng = np.random.default_rng([list(KINDS).index(kind), seed])
    return KINDS[kind](rng), rng
