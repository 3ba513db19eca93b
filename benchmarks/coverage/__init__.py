"""Whether the default intervals cover fixed truths, on designs as people bring them."""
