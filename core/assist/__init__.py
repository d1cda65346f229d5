"""What helps before and after a build: `init` and `report`."""
