"""What is known of a density before any engine runs. It steers the work, and never the target."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """The defaults suit a ready-made model whose starts lead to every mode."""

    # Its shape
    unknown_modes: bool = False
    """Nothing is known of where its modes lie, so the search must look beyond its starts."""
    starts_disagree: bool = False
    """Most of its starts missed the best mode, so all of them may have missed another."""
    may_have_funnel: bool = False
    """Its mode may lie far from its mass, as that of a hierarchical model does."""
    near_standard: bool = False
    """Its own coordinates were built to make it nearly N(0, I)."""
    light_tailed: bool = False
    """Its bounded parameters are known to have a fourth moment in their own units."""

    # What it costs to evaluate
    cheap_hessian: bool = False
    """Newton's method is quicker than L-BFGS from any start."""
    cheap_values: bool = False
    """Values at many points share work, and so cost far less than gradients."""
    slow_values: bool = False
    """Each value takes milliseconds, so an engine should ask for as few as it can."""
    coarseness: float = 1.0
    """Its rounding errors call for differences and tolerances so many times wider than usual."""
    worth_threads: bool = False
    """Threads may evaluate it at once, and it spends most of its time outside Python."""
