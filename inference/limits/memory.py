"""What the engines refuse at a model's size, before they fill the memory."""

from posterity.core.errors import InputError
from posterity.core.posterior import MOST_DRAWN_VALUES
from posterity.densities.density import Density


def refuse_past(limit: int, density: Density, work: str) -> None:
    """Call it before `work` allocates its P × P matrices."""
    if (size := density.size) > limit:
        raise InputError(
            f"{work} needs matrices of {size:,} × {size:,} for this model, and takes up to "
            f"{limit:,} parameters. Use method 'nuts', whose memory is linear in their number."
        )


def refuse_long_chains(density: Density, draws: int) -> None:
    if draws * density.size > MOST_DRAWN_VALUES:
        raise InputError(
            f"NUTS holds every draw, and {draws:,} draws of {density.size:,} parameters are past "
            f"the limit of {MOST_DRAWN_VALUES:,} values. Use method 'nuts' with at most "
            f"{MOST_DRAWN_VALUES // density.size // 4 * 4:,} draws."
        )
