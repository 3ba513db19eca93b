"""What a regression refuses in its data, and what it notes."""
