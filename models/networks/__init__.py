"""Neural networks and autoencoders."""
