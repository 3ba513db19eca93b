"""Join a model, a table and an engine into a fit. Save and load it."""

from posterity.fitting.entry_points import fit, load, pool, read_table, scan_table
from posterity.fitting.fit_object import Fit

__all__ = ["Fit", "fit", "load", "pool", "read_table", "scan_table"]
