"""Distributions to draw importance samples from, and the samples' weights."""
