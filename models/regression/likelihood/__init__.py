"""A family and its terms as a log density, compiled or in NumPy."""
