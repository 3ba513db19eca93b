"""Softmax regression, and the generative classifiers."""
