"""Principal components: `classical` and `probabilistic`."""
