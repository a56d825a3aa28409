"""Which encoding a text file has."""

import math
import re
from typing import Any

from fewshift.readers._chunks import Request

_WESTERN = "cp1252"
_CODE_PAGES = [_WESTERN, "cp1250", "cp1254", "cp1251", "cp1253", "cp1255", "cp1256", "cp874"]
_CODE_PAGES += ["cp932", "cp949", "gb18030", "cp950"]
# The library's own limit on chaos. Western text is exempt, since it takes symbols such as ± for noise.
_MOST_CHAOS = 0.2
# The weights of the library's scores, and Western text's lead, which fades beyond some ten bytes.
# Chosen to keep all Western text, on other draws of the files of `python -m benchmarks encodings`.
_COHERENCE, _MULTIBYTE, _LEAD, _TELLING_BYTES = 0.3, 0.5, 0.02, 10
_SAMPLE_CELLS, _SAMPLE_BYTES = 200, 200


def encoding_of(piece: bytes, request: Request) -> str:
    """Choose a file's encoding by its first piece that is not plain ASCII, if it has one."""
    given = request.options.encoding
    if not piece:
        return given or "utf_8"
    from charset_normalizer import from_bytes

    if piece.startswith((b"\xff\xfe", b"\xfe\xff")) or 0 in piece[:2]:
        sample, names = piece[:16], ["utf_32", "utf_16", "utf_16_le" if piece[0] else "utf_16_be"]
    else:  # only the cells that tell, since the library takes a table's numbers for noise
        cells = dict.fromkeys(c for c in re.split(rb'[\r\n,;\t"]', piece) if not c.isascii())
        sample = b" ".join(list(cells)[:_SAMPLE_CELLS]) + b" "
        names = ["utf_8", *([] if given else _CODE_PAGES)]
    telling = max(1, len(re.findall(rb"[\x80-\xff]", sample)))
    sample *= math.ceil(_SAMPLE_BYTES / len(sample)) if "utf_8" in names else 1
    matches = from_bytes(sample, 1, len(sample), math.inf, names, preemptive_behaviour=False)
    levels = (c.categories for c in request.schema.columns) if request.schema else ()
    known = {w.casefold() for words in (request.known, *levels) for w in words if not w.isascii()}

    def rank(match: Any) -> tuple:
        name = min(match.could_be_from_charset, key=names.index)
        lead = (_LEAD + (_TELLING_BYTES / telling) ** 2) * (name == _WESTERN)
        score = match.chaos - _COHERENCE * match.coherence - _MULTIBYTE * match.multi_byte_usage
        # A model reads text as it was trained to, whatever a few rows suggest.
        text = str(match).casefold()
        familiar = sum(word in text for word in known)
        likely = familiar or name == _WESTERN or (match.chaos < _MOST_CHAOS and telling > 1)
        if name not in _CODE_PAGES:
            return 0, 0, 0, names.index(name), name, ""
        return 1 if likely else 2, -familiar, score - lead, names.index(name), name, str(match)

    grade, *_, name, text = min(map(rank, matches), default=(2, "", ""))
    if grade == 1:
        word = max(text.split(" "), key=lambda word: len(word.encode()) - len(word))[:30]
        request.note(
            f"not UTF-8, so read as {name}, in which it has {word!r}. If that is garbled, name its "
            "encoding as `read.encoding`, such as cp1250 for Polish or cp1254 for Turkish."
        )
    return name if grade < 2 else given or "utf_8"
