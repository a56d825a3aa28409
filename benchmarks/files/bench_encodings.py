"""How often a file in a legacy encoding is read right, beside chardet on the whole file.

Each file has a column of 1 to 40 different names of places, languages and months, from Unicode CLDR.
"""

import random
from pathlib import Path

import chardet
import pandas as pd
from babel import Locale

from fewshift.errors import InputError
from fewshift.tables.read import read_bytes

LANGUAGES = {
    "cp1252": "fr de es pt it sv da nl fi is",
    "cp1250": "pl cs hu sk hr",
    "cp1254": "tr",
    "cp1251": "ru uk bg",
    "cp1253": "el",
    "cp1255": "he",
    "cp1256": "ar",
    "cp874": "th",
    "cp932": "ja",
    "cp949": "ko",
    "gb18030": "zh",
    "cp950": "zh_Hant",
}
SIZES = (1, 2, 4, 4, 8, 8, 15, 40)
# What the reader shows chardet was chosen on the draws of seed 0.
SEED = 1


def names(language: str, encoding: str) -> list[str]:
    locale = Locale.parse(language)
    months = locale.months["format"]["wide"]
    words = {*locale.territories.values(), *locale.languages.values(), *months.values()}
    fitting = (word for word in words if word.encode(encoding, "replace").decode(encoding) == word)
    return sorted(word for word in fitting if not word.isascii())


def read_right(words: list[str], encoding: str) -> dict[str, bool]:
    text = "a;name\n" + "".join(f"{row};{words[row % len(words)]}\n" for row in range(120))
    data = text.encode(encoding)
    try:
        by_reader = set(read_bytes(data).frame["name"]) == set(words)
    except InputError:
        by_reader = False
    found = chardet.detect(data, include_encodings=list(LANGUAGES))["encoding"]
    return {"fewshift": by_reader, "chardet": data.decode(found or "ascii", "replace") == text}


def run(folder: Path) -> dict[str, pd.DataFrame]:
    draw, files = random.Random(SEED), []
    for encoding, languages in LANGUAGES.items():
        for words in (names(language, encoding) for language in languages.split()):
            for size in SIZES:
                found = read_right(draw.sample(words, min(size, len(words))), encoding)
                files.append({"encoding": encoding, "files": 1, **found})
    return {"Files read right": pd.DataFrame(files).groupby("encoding", sort=False).sum()}
