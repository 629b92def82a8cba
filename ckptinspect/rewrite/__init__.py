"""Writing a checkpoint again: stripped, or in another format."""
