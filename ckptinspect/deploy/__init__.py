"""Freezing, merging and running graphs."""
