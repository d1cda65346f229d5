"""Reading a stored dataset."""
