"""Each file here holds one `GaussianTerm`, and loads when a formula first names it."""
