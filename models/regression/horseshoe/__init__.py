"""The regularised horseshoe on a regression's slopes, and its sampler."""
