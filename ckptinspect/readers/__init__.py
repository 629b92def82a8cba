"""What a path means, and one reader per kind of file."""
