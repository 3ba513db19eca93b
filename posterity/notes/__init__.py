"""What the rows leave undetermined. Models find it, and a fit says it in its notes."""
