"""What a solver returns."""

from collections.abc import Mapping
from dataclasses import field

from posterity.core.checks import Check
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct


@struct
class Solution:
    """A point estimate, as one draw of each variable."""

    parameters: Parameters
    checks: tuple[Check, ...] = ()
    records: Mapping[str, Array] = field(default_factory=dict)
