"""Using a stored version on tables. Import each module by itself, so that `predict` starts quickly."""
