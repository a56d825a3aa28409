"""The steps that read text: from its strings to term counts, TF-IDF and sentence vectors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fewshift.model.sentences import SentenceEncoder
from fewshift.model.steps._paths import Matrix
from fewshift.tables.text import texts_of


@dataclass(frozen=True, eq=False)
class Terms:
    """How often one feature's text has each term of a vocabulary, which is their sorted ``keys``."""

    feature: int
    keys: NDArray

    def __call__(self, rows: NDArray) -> Matrix:
        return texts_of(rows)[self.feature].counts.of_terms(self.keys).astype(rows.dtype)


@dataclass(frozen=True, eq=False)
class Tfidf:
    """Sublinear counts times each term's ``gain``, in sparse rows of unit length.

    A count c above 1 becomes 1 + log c. A gap or a negative count becomes 0.
    """

    gain: NDArray

    def __call__(self, rows: Matrix) -> Matrix:
        rows = sparse.csr_matrix(rows)
        cells = np.fmax(rows.data, 0)
        cells = (np.minimum(cells, 1) + np.log(np.maximum(cells, 1))) * self.gain[rows.indices]
        squares = sparse.csr_matrix((cells * cells, rows.indices, rows.indptr), rows.shape)
        lengths = np.sqrt(squares @ np.ones(rows.shape[1], cells.dtype) + 1e-30)
        cells /= np.repeat(lengths, np.diff(rows.indptr))
        return sparse.csr_matrix((cells, rows.indices, rows.indptr), rows.shape)


@dataclass(frozen=True, eq=False)
class Sentences:
    """The sentence vectors of one feature's text."""

    feature: int
    encoder: SentenceEncoder

    def __call__(self, rows: NDArray) -> NDArray:
        return texts_of(rows)[self.feature].vectors(self.encoder).astype(rows.dtype, copy=False)
