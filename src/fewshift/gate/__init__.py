"""Decide on a challenger and on the champion's health."""
