"""File systems for paths and URLs, as shardmill needs them to behave."""
