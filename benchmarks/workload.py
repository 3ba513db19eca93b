"""What a workload is made of: data, a reference answer, contenders and targets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

CHAINS = 4
DRAWS = 4000  # over all chains

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results"
OWN_BIN = ROOT / ".venv" / "bin"
PEERS_BIN = ROOT / ".venv-peers" / "bin"


@dataclass(frozen=True)
class Answer:
    """`summary` has a row for each parameter, and columns mean, sd, ess_bulk and maybe r_hat."""

    summary: pd.DataFrame
    passed_own_checks: bool = True

    @classmethod
    def point(cls, values: Any, ok: bool = True, unit: float = 0.01) -> "Answer":
        """A point fit's objective or estimates. Errors are measured in `unit`."""
        return cls(
            pd.DataFrame({"mean": np.ravel(values), "sd": unit, "ess_bulk": np.inf}).rename(str), ok
        )


@dataclass(frozen=True)
class FitCall:
    """A contender timed over `fit(data, seed)`, and for posterity `fit.idata`.

    `read(result, data)` is off the clock.
    """

    name: str
    fit: Callable[[pd.DataFrame, int], Any]
    read: Callable[[Any, pd.DataFrame], Answer]
    is_peer: bool = True
    own_environment: bool = False
    """For a peer that is one of posterity's own dependencies."""
    environment: Mapping[str, str] = field(default_factory=dict)
    reference: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    """Replaces the workload's, for a peer that can only state a simpler model."""
    is_released: bool = False
    """For posterity as it was at the released commit."""


@dataclass(frozen=True)
class Program:
    """A contender timed as a whole process, `command(csv, seed)`.

    `read(command, output)` is off the clock.
    """

    name: str
    command: Callable[[Path, int], list[str]]
    read: Callable[[list[str], str], Answer]
    is_peer: bool = True
    environment: Mapping[str, str] = field(default_factory=dict)
    seconds: Callable[[str], float] | None = None
    """For a program that times its own fit: finds that time in the output."""


type Contender = FitCall | Program


@dataclass(frozen=True)
class Target:
    """`contender` should score `ratio` times as much as `against`, or the best peer."""

    contender: str
    ratio: float | None
    against: str | None = None
    cold: bool = False


@dataclass(frozen=True)
class Workload:
    """`reference(data)` gives each parameter's true mean and sd, without using posterity.

    The score is the smallest ESS per second, or fits per second where `counts_ess` is False.
    """

    title: str
    data: Callable[[], pd.DataFrame]
    reference: Callable[[pd.DataFrame], pd.DataFrame]
    contenders: Sequence[Contender]
    targets: Sequence[Target]
    best_peers: Sequence[str] = ()
    """Those that led when all were run. Leave it empty where all are quick."""
    counts_ess: bool = True
    cold_runs: int = 1
    programs: Sequence[str] = ()
    """Those that neither environment installs. Without them the workload is skipped."""
    leeway: float = 1.0
    """Multiplies the tolerances, where the reference only approximates the posterior."""
