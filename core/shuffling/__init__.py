"""From tiles of examples to committed shards."""
