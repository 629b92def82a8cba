"""All file access: ranged reads, listings and the atomic writer."""
