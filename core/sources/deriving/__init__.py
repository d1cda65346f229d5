"""Members whose values are computed from those of another, as they are read."""
