import numpy as np
import pandas as pd
import pytest

from fewshift import FewShiftClassifier

FILLERS = ["the", "it", "was", "and", "really", "this", "for", "my", "quite", "so", "with", "a"]
SHARED = {"complaint": ["awful", "broken", "refund"], "praise": ["great", "lovely", "perfect"]}
OWN = {
    "shoes": {"complaint": ["blisters", "pinching"], "praise": ["comfy", "stylish"]},
    "phones": {"complaint": ["lagging", "crashes"], "praise": ["speedy", "crisp"]},
}


@pytest.fixture(scope="session")
def reviews():
    """Reviews whose class shows in a word of their own product, and often in one of any product."""

    def make(rows, product="shoes", seed=0, rate=0.5):
        rng = np.random.default_rng(seed)
        labels = np.where(rng.random(rows) < rate, "complaint", "praise")
        texts = []
        for label in labels:
            words = [product, *rng.choice(FILLERS, 5), rng.choice(OWN[product][label])]
            words += [rng.choice(SHARED[label])] * (rng.random() < 0.65)
            texts.append(" ".join(rng.permutation(words)))
        return pd.DataFrame({"review": texts, "label": labels})

    return make


@pytest.fixture(scope="session")
def adapted(reviews):
    source, target = reviews(240), reviews(240, "phones", seed=1)
    model = FewShiftClassifier(pos_label="complaint")
    return model.fit(source[["review"]], source.label, target[["review"]])
