"""Views of results: terminal tables, CSV, JSON, CI formats and HTML."""
