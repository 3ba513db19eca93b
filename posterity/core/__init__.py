"""The types that models, engines and tables share. Nothing here imports any of the three."""
