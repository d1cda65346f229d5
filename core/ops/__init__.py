"""The preprocessing language: its parser, its ops, and the graph that they are bound into."""
