"""The splits of the text protocols, and the simple model that they are measured against."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np
import pandas as pd
from benchmarks import protocols
from benchmarks.protocols import ShiftSplit
from numpy.typing import NDArray
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

PEER = "TF-IDF and logistic regression"
TEXT_COLUMNS = ("text", "summary", "model")
_TABLE_GAIN = 0.18  # beside a text's unit length


def sentences(seed: int = 0) -> Iterator[ShiftSplit]:
    """Six ordered pairs of subjects, scored on the unseen half of the target."""
    for source, target in permutations(("films", "phones", "restaurants"), 2):
        X, y = protocols.load(f"sentences/{target}")
        seen, test, y_seen, y_test = train_test_split(
            X, y, test_size=0.5, stratify=y, random_state=seed
        )
        known = protocols.load(f"sentences/{source}")
        yield ShiftSplit(
            "sentences", f"{source}>{target}", seed, *known, seen, y_seen, test, y_test
        )


def reviews() -> Iterator[ShiftSplit]:
    """Twelve ordered pairs of products, as sparse counts, scored on the target's test part."""

    def part(name: str) -> tuple[sparse.csr_matrix, pd.Series]:
        matrix = sparse.load_npz(protocols.DATA / "reviews" / f"{name}.npz").tocsr()
        return matrix[:, :-1], pd.Series(matrix[:, -1].toarray().ravel() > 0).astype(int)

    for source, target in permutations(("books", "dvd", "electronics", "kitchen"), 2):
        parts = part(f"{source}-train") + part(f"{target}-train") + part(f"{target}-test")
        yield ShiftSplit("reviews", f"{source}>{target}", 0, *parts)


def tfidf_regression(split: ShiftSplit, labels: pd.Series | None = None) -> object:
    """Fit the terms on both tables' text, and the regression on every label that is given."""
    if sparse.issparse(split.X_source):
        weighting = TfidfTransformer(sublinear_tf=True)
        weighting.fit(sparse.vstack([split.X_source, split.X_target]))
        model = LogisticRegression(C=10, max_iter=300)
        return make_pipeline(
            weighting, model.fit(weighting.transform(split.X_source), split.y_source)
        )
    both = pd.concat([split.X_source, split.X_target])
    (text,) = both.columns.intersection(TEXT_COLUMNS)
    numbers = both.select_dtypes("number").columns
    terms = {"sublinear_tf": True, "min_df": 2}
    words = make_union(
        TfidfVectorizer(ngram_range=(1, 2), **terms),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), **terms),
    )
    damped = FunctionTransformer(lambda values: values * _TABLE_GAIN)
    columns = make_column_transformer(
        (make_pipeline(FunctionTransformer(lambda cells: cells.fillna("")), words), text),
        (make_pipeline(SimpleImputer(), StandardScaler(), damped), numbers),
        (OneHotEncoder(handle_unknown="ignore"), both.columns.difference([text, *numbers])),
        sparse_threshold=1,
    )
    rows, y = labelled(split, labels)
    model = LogisticRegression(C=3, max_iter=300).fit(columns.fit_transform(both)[rows], y)
    return make_pipeline(columns, model)


def labelled(split: ShiftSplit, labels: pd.Series | None) -> tuple[NDArray, pd.Series]:
    """Return the positions of the labelled rows among those of both tables, and their labels."""
    given = 0 if labels is None else labels.count()
    y = pd.concat([split.y_source, split.y_target[:given]])
    return np.arange(len(y)), y
