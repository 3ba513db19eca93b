"""Gaussian process regression. Start with `model`."""
