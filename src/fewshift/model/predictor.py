from fewshift.model.storage import Predictor, read_predictor  # noqa: F401  # TEMP
