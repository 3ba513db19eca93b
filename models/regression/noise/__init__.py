"""Gaussian noise that is correlated between the rows of a series."""
