"""The terminal browser. It is the only package that needs Textual."""
