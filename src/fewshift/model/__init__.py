"""The stored model: its steps, its decision and its reasons."""
