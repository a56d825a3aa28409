"""The published estimators."""
