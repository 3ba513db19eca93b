"""The generative classifiers."""
