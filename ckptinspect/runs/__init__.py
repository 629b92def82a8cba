"""Whole training runs: their history, pruning them, and averaging their steps."""
