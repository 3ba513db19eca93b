"""Where models and engines meet, since neither imports the other. Start with `problem`."""
