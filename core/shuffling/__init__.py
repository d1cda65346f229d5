"""From tiles to shards: parcels, and the transports that carry them."""
