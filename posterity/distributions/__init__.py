"""The predictive distributions that several models share, and `po.Gaussian`."""
