"""Gaussian mixtures. Start with `model`."""
