"""Opens the sources under `join`, and links each to the main one in time, series and space."""
