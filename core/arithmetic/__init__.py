"""Windows, runs, selectors and the permutation: NumPy alone."""
