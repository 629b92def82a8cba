"""The release's number, apart from `__init__` so that any module can import it."""

VERSION = "0.1.0"
# Of the JSON that the commands write, and of the listings that they read back.
SCHEMA_VERSION = 1
