"""The build's graph, its runner options and the command line."""
