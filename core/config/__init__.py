"""The config: its model, its values, and how it is read."""
