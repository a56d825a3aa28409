"""Score and compare answers that have labels."""
