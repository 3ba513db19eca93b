"""A Gaussian process on so many rows that a sampler of the textbook model would take hours."""

from benchmarks import gp_point_fit
from benchmarks.workload import Target
from benchmarks.workloads.gp import generate

ROWS, HELD_OUT = 1000, 20

WORKLOAD = gp_point_fit.workload(
    f"Gaussian process, {ROWS:,} rows",
    lambda: generate(ROWS + HELD_OUT),
    ROWS,
    [Target("posterity auto", None)],
)
