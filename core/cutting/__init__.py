"""From blocks to tiles of examples."""
