"""From checkpoints to plain data: sizes, estimates, statistics and differences."""
