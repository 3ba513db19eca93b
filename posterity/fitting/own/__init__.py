"""Predictions from the user's own PyMC model. Start with `prediction`."""
