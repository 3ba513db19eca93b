"""What the families of positive amounts share."""

from collections.abc import Iterator

from posterity.numerics.arrays import Array


def not_positive(family: str, y: Array) -> Iterator[tuple[Array, str]]:
    need = f"The {family} family needs values above 0."
    yield y < 0, f"{need} For numbers of either sign, use the gaussian or the student-t family."
    cure = (
        "If 0 means too small to detect, use families.LogNormal(lower=the limit). For counts, use "
        "the negative-binomial family. Otherwise fit the zeros apart, with the bernoulli family."
    )
    yield y == 0, f"{need} {cure}"
