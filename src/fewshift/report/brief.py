from fewshift.report.text import amount  # noqa: F401  # TEMP
from fewshift.report.verdict import evidence_sentence, score_sentence  # noqa: F401  # TEMP
