"""Where the `gp()` terms of a regression have their effects."""
