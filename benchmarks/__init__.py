"""posterity beside its peers, on the same data, priors and cores. Run with `make bench`."""
