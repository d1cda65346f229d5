"""Ways to feed a training job. Each module's `read` returns how many examples it handed out."""
