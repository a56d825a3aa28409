"""Models stored by a release give the answers that they gave. The archives never change."""

import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fewshift.errors import UnavailableError
from fewshift.model import storage as _storage
from fewshift.model.storage import load_model

ARCHIVES = sorted(Path(__file__).parent.glob("*/models.tar.xz"))
FORMAT_1 = Path(__file__).parents[1] / "library" / "model" / "stored" / "format-1"


def pinned(archive):
    with tarfile.open(archive) as models:
        return [Path(name).parent.name for name in models.getnames() if name.endswith("model.json")]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    root = tmp_path_factory.mktemp("released")
    for archive in ARCHIVES:
        with tarfile.open(archive) as models:
            models.extractall(root / archive.parent.name, filter="data")
    return root


@pytest.mark.parametrize("name", [f"{a.parent.name}/{n}" for a in ARCHIVES for n in pinned(a)])
def test_a_stored_model_gives_its_answers(unpacked, name):
    rows = pd.DataFrame(json.loads((unpacked / name / "rows.json").read_text()))
    with np.load(unpacked / name / "answers.npz") as stored:
        expected = dict(stored)
    rows = sparse.csr_matrix(rows) if expected.pop("sparse") else rows
    try:
        answers = load_model(unpacked / name).predict(rows)[0]
    except UnavailableError as error:  # a sentence encoder that cannot be fetched here
        pytest.skip(str(error))
    assert "probabilities" in expected
    for key, values in expected.items():
        np.testing.assert_allclose(getattr(answers, key), values, atol=1e-5, err_msg=key)


def test_every_tag_of_the_format_is_in_a_pinned_model(unpacked):
    """After adding a tag, have a model of `pin.py` use it, and pin the coming release."""
    written = re.findall(r'"type": "(\w+)"', Path(_storage.__file__).read_text())
    files = [*unpacked.rglob("model.json"), FORMAT_1 / "model.json"]
    seen = {entry["type"] for file in files for entry in json.loads(file.read_text())["objects"]}
    assert {*_storage.TAGS, *written} - seen == set()
