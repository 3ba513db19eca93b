"""Plots, and the HTML report."""

from posterity.reporting.page import report

__all__ = ["report"]
