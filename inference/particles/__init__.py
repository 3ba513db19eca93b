"""The two kinds of sequential Monte Carlo, and how far their runs agree."""
