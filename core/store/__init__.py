"""The stored format: records, shards, static data and manifests."""
