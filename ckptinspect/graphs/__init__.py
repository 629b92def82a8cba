"""Walking and editing graphs without TensorFlow."""
