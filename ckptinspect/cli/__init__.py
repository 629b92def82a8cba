"""The command line: one short module per command, which parses, calls the API and renders."""
