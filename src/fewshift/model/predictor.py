from fewshift.formats import FORMATS
from fewshift.model.storage import DATA, Predictor, read_card, read_predictor  # noqa: F401  # TEMP

CARD_FORMAT = FORMATS["card"]  # TEMP
