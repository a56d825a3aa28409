"""Files and queries to typed columns, and back."""
