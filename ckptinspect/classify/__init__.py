"""From evidence to roles and sets, with one module per source of evidence."""
