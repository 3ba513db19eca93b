"""From a file or another library's table to columns. Start with `opening`."""
