"""`shardmill report`: one HTML page about a stored dataset."""
