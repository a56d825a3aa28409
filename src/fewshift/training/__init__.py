"""Fit recipes on folds, and blend them."""
