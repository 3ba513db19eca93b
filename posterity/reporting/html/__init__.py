"""The HTML report. Start with `page`."""
