"""Boosting over random Fourier features. Numba is imported when a model is fitted, not before."""

from fewshift.boosting._classifiers import FourierBoostClassifier, LandmarkBoostClassifier

__all__ = ["FourierBoostClassifier", "LandmarkBoostClassifier"]
