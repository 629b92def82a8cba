"""Freezing, merging and running graphs.

`freeze` and `execute` both open a model with `loading`, cut its graph down with `assemble`, and give the result to
TensorFlow through `session`. `merge` joins frozen graphs. Every edit is made on a `Draft`, never on the original.
"""
