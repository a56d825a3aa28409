"""Answer rows: to a file, an output or a request."""
