"""Plots, and the HTML report."""

from posterity.reporting.html.page import report

__all__ = ["report"]
