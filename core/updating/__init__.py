"""What a build has to do on top of the version before it."""
