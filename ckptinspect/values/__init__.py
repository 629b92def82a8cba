"""The one pass over tensor data. Statistics are reducers on it."""
