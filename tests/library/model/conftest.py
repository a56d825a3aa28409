import numpy as np
import pytest
from scipy.special import softmax

from fewshift.drift.profile import Profile
from fewshift.model.blend import Blend
from fewshift.model.model import Member, Model
from fewshift.tables.inference import infer_schema


@pytest.fixture(scope="session")
def model_of():
    """Makes a model whose scores are a known function of the encoded rows.

    One score a row is the log-odds of class 1. The blend's floor would bend large ones, so the
    member answers with a thousandth of them and the blend's weight gives that back.
    """

    def make(rows, scores, unread=()):
        def member(values):
            found = np.asarray(scores(values), float)
            found = np.column_stack([0 * found, found]) if found.ndim == 1 else found
            return softmax(found / 1000, axis=1)

        schema = infer_schema(rows)
        values = schema.encode(rows).values
        count = member(values[:1]).shape[1]
        blend = Blend(np.array([1000 + count]), np.zeros(count), np.zeros(count))
        read = np.array([name not in unread for name in schema.feature_names])
        members = (Member("known", (member,)),)
        profile, positive = Profile.of(schema, values), 1 if count == 2 else None
        model = Model(schema, tuple(range(count)), members, blend, read, profile, positive)
        return model.adapted_to(values, model.predict_encoded(values[:2000]).probabilities)

    return make
