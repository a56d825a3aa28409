"""Features from tables of events, as of each row's time."""
