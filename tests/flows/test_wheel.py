"""The package as users get it, in environments that have its dependencies but not this checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pandas as pd
import pytest

CHECKOUT = Path(__file__).parents[2]
# What `mlflow models serve` does with a request.
SERVE = """
import importlib.util, json, sys
assert importlib.util.find_spec("fewshift") is None
sys.modules["lightgbm"] = None  # it cannot load in the image of `mlflow models build-docker`
import mlflow, pandas as pd
from mlflow.pyfunc.scoring_server import invocations

model = mlflow.pyfunc.load_model("models:/m@champion")
body = json.dumps({"dataframe_split": pd.read_parquet("target.parquet").to_dict("split")})
print(invocations(body, "application/json", model, None).response)
"""


def environment(folder):
    """A path entry shares the libraries; the editable install, itself a .pth file, is not followed."""
    venv.create(folder, symlinks=True)
    (next(folder.glob("lib/*/site-packages")) / "libraries.pth").write_text(
        sysconfig.get_path("purelib")
    )
    return folder / "bin"


def run(*command, cwd, **variables):
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=env | variables, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    uv = [sys.executable, "-m", "uv", "--quiet"]
    run(*uv, "build", "--wheel", "--out-dir", folder, CHECKOUT, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    assert "fewshift/py.typed" in zipfile.ZipFile(wheel).namelist()
    programs = environment(folder / "env")
    run(*uv, "pip", "install", "--no-deps", "--python", programs / "python", wheel, cwd=folder)
    return programs


def test_the_wheel_has_a_version_and_shell_completion(installed, tmp_path):
    where = run(
        installed / "python", "-c", "import fewshift; print(fewshift.__file__)", cwd=tmp_path
    )
    assert not Path(where.strip()).is_relative_to(CHECKOUT)
    assert run(installed / "fewshift", "--version", cwd=tmp_path).startswith("fewshift 0.")
    asked = {"_FEWSHIFT_COMPLETE": "bash_complete", "COMP_WORDS": "fewshift ro", "COMP_CWORD": "1"}
    assert "rollback" in run(installed / "fewshift", cwd=tmp_path, **asked)


def test_the_wheel_trains_and_stock_mlflow_serves_the_version(installed, desk, tmp_path):
    target = desk.table(40, seed=1).drop(columns="id")
    desk.save(desk.table().drop(columns="id"), "source.parquet")
    desk.save(target.drop(columns="label"), "target.parquet")
    flags = ["--source", "source.parquet", "--label", "label"]
    flags += ["--name", "m", "--recipe", "lightgbm"]
    summary = json.loads(run(installed / "fewshift", "train", *flags, "--json", cwd=desk.root))
    assert (summary["outcome"], summary["version"]) == ("promoted", 1)
    desk.run("predict", "m", desk.root / "target.parquet", "--out", desk.root / "out.parquet")
    out = pd.read_parquet(desk.root / "out.parquet")
    assert (out["prediction"] == target["label"].to_numpy()).mean() > 0.8

    python = environment(tmp_path / "bare") / "python"
    served = run(python, "-c", SERVE, cwd=desk.root, MLFLOW_TRACKING_URI=desk.store.uri)
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(served)["predictions"]), out)
