"""From a config and a source to examples, blocks and shards."""
