"""What every call costs after a fit, for every model, at a usual size and at ten times that."""
