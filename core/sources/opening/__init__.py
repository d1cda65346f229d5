"""From a config's paths to a catalog."""
