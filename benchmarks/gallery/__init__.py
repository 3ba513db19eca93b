"""PyMC models as people first write them, each with a rewrite that has the same posterior."""
