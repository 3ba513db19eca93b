"""A `pm.Model` as a density. Start with `density`. Only `context` can do without PyMC."""
