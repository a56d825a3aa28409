from fewshift.methods.boosting import LandmarkKernelFeatures  # noqa: F401  # TEMP
