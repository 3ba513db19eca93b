"""Regression as a family times terms. Start with `model`, then `family` and `term`."""
