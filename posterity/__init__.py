"""Ready-made PyMC models whose every answer is checked."""
