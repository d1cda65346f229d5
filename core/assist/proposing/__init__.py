"""`shardmill init`: from a look at a source to a config for it."""
