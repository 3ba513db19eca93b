"""A fit as ArviZ's groups. Start with `tree`."""
