"""TensorFlow's protobuf messages, its dtype numbers, and the slices of partitioned variables."""
