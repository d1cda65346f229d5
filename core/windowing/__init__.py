"""The TensorFlow kernel and the samplers that call it."""
