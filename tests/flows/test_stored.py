"""What users stored with a release opens in every later one. The folders here never change."""

import json
import shutil
from pathlib import Path

import mlflow
import pandas as pd
import pytest

FORMATS = sorted((Path(__file__).parent / "stored").iterdir())


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def kept(request, desk):
    """A workspace with that format's job, contract, version and history."""
    shutil.copytree(request.param, desk.root, dirs_exist_ok=True)
    (desk.root / "data_contracts").mkdir()
    shutil.move(desk.root / "contract.json", desk.root / "data_contracts" / "kept.json")
    client, tags = desk.store.client, json.loads((desk.root / "tags.json").read_text())
    client.create_registered_model("kept")
    client.create_model_version("kept", (desk.root / "model").as_uri(), tags=tags)
    client.set_registered_model_alias("kept", "champion", "1")
    return desk


def test_a_stored_version_answers_as_it_did_and_still_knows_its_rows(kept):
    expected = pd.read_csv(kept.root / "answers.csv")
    kept.run("predict", "kept", kept.root / "rows.csv", "--out", kept.root / "out.csv")
    pd.testing.assert_frame_equal(pd.read_csv(kept.root / "out.csv"), expected)
    loaded = mlflow.pyfunc.load_model(str(kept.root / "model"))
    answers = loaded.predict(pd.read_csv(kept.root / "rows.csv"))
    pd.testing.assert_frame_equal(answers, expected.drop(columns="id"))

    assert kept.json("status", "kept")["history"][0]["action"] == "promoted"
    summary = kept.json("train", kept.root / "job.yaml", "--force")
    assert (summary["version"], summary["champion"], summary["evidence"]["rows"]) == (2, 1, 0)


@pytest.mark.parametrize("name", ["card.json", "model.json"])
def test_a_newer_format_is_refused(kept, name):
    path = kept.root / "model" / "data" / "fewshift" / name
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    out = kept.root / "out.csv"
    error = kept.json("predict", "kept", kept.root / "rows.csv", "--out", out, status=2)["error"]
    assert "format 99" in error and "Upgrade fewshift" in error
