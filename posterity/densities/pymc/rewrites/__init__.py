"""Rewrites of a PyMC model that keep its posterior and make it easier to sample."""
