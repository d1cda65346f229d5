"""Opening a source, and reading blocks from it."""
