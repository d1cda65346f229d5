"""What a source holds, and reading blocks from it."""
