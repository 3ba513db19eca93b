"""The process's surroundings: files, cache folders and the progress line."""
