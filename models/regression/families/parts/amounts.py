"""What the families of positive amounts share."""

from collections.abc import Iterator

from posterity.models.regression.family import Family
from posterity.numerics.arrays import Array


def not_positive(family: Family, y: Array) -> Iterator[tuple[Array, str]]:
    need = f"The {family.name} family needs values above 0."
    yield y < 0, f"{need} For numbers of either sign, use the gaussian or the student-t family."
    own = f"'hurdle-{family.name}'" if "hurdle" in family.supports else "'hurdle-gamma'"
    cure = (
        f"If 0 means none, use the family {own}. If it means too small to detect, use "
        "families.LogNormal(lower=the limit). For counts, use the negative-binomial family."
    )
    yield (y == 0) & ("hurdle" not in family.parameters.settings), f"{need} {cure}"
