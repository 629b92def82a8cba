"""The records that the stages hand to one another. Nothing here belongs to one format."""
