"""Examples for TensorFlow and PyTorch, from a dataset or straight from a source."""
