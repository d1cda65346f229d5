"""Times shardmill against baselines. From the project's root: `python -m benchmarks --help`."""
