"""Compare every engine with the best reference on offer."""

from posterity.verification.calls import verify
from posterity.verification.outcome import Verification

__all__ = ["Verification", "verify"]
