"""Text: which columns hold it, its terms, its sentence vectors, and how it travels with rows."""

from fewshift.text._encoder import ENCODER_PACKAGES, SentenceEncoder
from fewshift.text._prose import are_phrases, is_prose
from fewshift.text._terms import PAIR, RUN, WORD, Counts, Spans, kinds
from fewshift.text._texts import (
    Corpus,
    Texts,
    joined,
    prepared,
    stacked,
    text_hashes,
    texts_of,
    with_texts,
)

__all__ = [
    "ENCODER_PACKAGES",
    "PAIR",
    "RUN",
    "WORD",
    "Corpus",
    "Counts",
    "SentenceEncoder",
    "Spans",
    "Texts",
    "are_phrases",
    "is_prose",
    "joined",
    "kinds",
    "prepared",
    "stacked",
    "text_hashes",
    "texts_of",
    "with_texts",
]
