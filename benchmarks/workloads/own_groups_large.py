"""A user's own PyMC model: 20,000 group effects, centred."""

from benchmarks.workloads.own_groups import workload

WORKLOAD = workload(20_000, centred=True)
