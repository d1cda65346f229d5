"""Helpers for the tests: small sources, a plain oracle, and ways to look at what was built."""
