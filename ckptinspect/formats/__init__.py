"""One package for each family of formats, and the parts that they share. `registry.py` lists them."""
