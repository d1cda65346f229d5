"""One run of a build: its workers, what it notes on the way, and its commit."""
