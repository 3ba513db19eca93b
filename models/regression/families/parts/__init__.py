"""What families are built from: links, censoring, extra zeros, and parameters that vary by row."""
