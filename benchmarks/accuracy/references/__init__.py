"""Posterior means and sds in NumPy and SciPy. Nothing in this folder imports posterity."""
