"""What a fit says of its groups, of their population, and of rows left out."""
