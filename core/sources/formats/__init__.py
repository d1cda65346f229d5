"""The kinds of file that a source may have."""
