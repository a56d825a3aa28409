import subprocess
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest

from fewshift.tables.read import read_table
from fewshift.tables.write import write_table


def predict(desk, frame, *flags, model="m", status=0):
    out = desk.root / "out.csv"
    said = desk.json(
        "predict", model, desk.save(frame, "in.csv"), "--out", out, *flags, status=status
    )
    return said, pd.read_csv(out, dtype=str, keep_default_na=False) if out.exists() else None


def found(said):
    return {finding["code"]: finding for finding in said["findings"]}


def pyfunc(desk, version):
    return mlflow.pyfunc.load_model(desk.store.client.get_model_version("m", version).source)


def test_one_row_out_for_each_row_in(trained):
    rows = trained.table(60, 9, drifted=True)
    said, out = predict(trained, rows.drop(columns="label"))
    assert (said["version"], said["rows"], said["warnings"]) == (3, 60, [])
    assert list(out) == ["id", "prediction", "probability_ill", "probability_well"]
    assert out["id"].tolist() == rows["id"].tolist()
    assert (out["prediction"] == rows["label"]).mean() > 0.85
    older = predict(trained, rows, model="m/1")[0]
    assert older["version"] == 1 and "far_rows" in found(older)


def test_an_untidy_table_gives_the_same_answers_everywhere(desk):
    frame = desk.table(150)
    frame["label"] = np.where(frame["label"] == "ill", "<=50K", "None")
    frame["größe (cm)"] = (frame.pop("a") * 10).round().astype(int)
    frame["colour"] = np.where(frame["b"] > 1.5, "red", "blue")
    frame["@plan"] = np.where(frame["label"] == "None", "+cmd()", "=1+1")
    frame.loc[::2, "@plan"] = "plain"
    desk.save(frame, "source.csv")
    desk.train(source="source.csv", id="id")
    rows = frame.head(30).iloc[:, ::-1].assign(extra=1, c=None).astype({"größe (cm)": "Int64"})
    rows.loc[:2, "größe (cm)"], rows.loc[3:4, "colour"] = None, "green"
    said, out = predict(desk, rows)
    assert set(out["prediction"]) == {"<=50K", "None"}
    named = {"extra_columns": "extra", "unseen_categories": "colour", "empty_columns": "c"}
    assert all(found(said)[code]["columns"] == [name] for code, name in named.items())
    assert "reordered_columns" in found(said)
    reasons = predict(desk, frame.head(30), "--reasons", 9)[1]
    assert {"'@plan", "'=1+1", "'+cmd()"} <= set(reasons.to_numpy().ravel())
    model = pyfunc(desk, 1)
    with pytest.warns(UserWarning):
        together = model.predict(rows.astype({"colour": "category"}))
        alone = pd.concat([model.predict(rows.iloc[[i]]) for i in range(len(rows))])
    for answers in (together, alone):
        assert answers["prediction"].tolist() == out["prediction"].tolist()
        np.testing.assert_allclose(
            answers["probability_None"], out["probability_None"].astype(float)
        )


def test_counts_add_up_over_a_file_of_many_batches(trained):
    rows = trained.table(100_000, drifted=True)
    rows.loc[::400, "a"] = np.nan
    said, out = predict(trained, rows)
    assert len(out) == 100_000
    assert "250" in found(said)["gaps"]["text"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.drop(columns="a"), "needs the column 'a'"),
        (lambda rows: rows.assign(a=[*rows["a"][:-1], "oops"]), "line 41"),
    ],
)
def test_a_refused_file_leaves_no_output(trained, spoil, message):
    said, out = predict(trained, spoil(trained.table(40)), status=2)
    assert message in said["error"] and out is None


@pytest.mark.parametrize(
    ("model", "message"),
    [("n", "No model is named"), ("m/9", "no version 9"), ("m@best", "no best"), ("m'", "letters")],
)
def test_an_unknown_model_is_named(trained, model, message):
    assert message in predict(trained, trained.table(5), model=model, status=2)[0]["error"]


def test_the_input_is_never_overwritten(trained):
    file = trained.root / "target.csv"
    assert (
        "one of the files" in trained.json("predict", "m", file, "--out", file, status=2)["error"]
    )


def test_help_and_predict_import_only_what_they_need(three_versions, tmp_path):
    root = three_versions[0].root  # a copy's files are found through MLflow

    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "fewshift_flows", *arguments]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
        return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    assert not imported("--help") & {"numpy", "pandas", "mlflow", "prefect"}
    modules = imported("predict", "m", "target.csv", "--out", tmp_path / "out.csv")
    assert "pandas" in modules
    assert not modules & {"prefect", "great_expectations", "mlflow", "lightgbm", "sklearn"}
    assert not modules & {"scipy.stats", "sqlalchemy", "pydantic"}


def test_a_file_without_rows_gives_a_header(trained):
    said, out = predict(trained, trained.table(0))
    assert (said["rows"], len(out), out.columns[1]) == (0, 0, "prediction")


def test_reasons_are_the_same_from_the_command_and_from_pyfunc(trained):
    rows = trained.table(20, 9, drifted=True).drop(columns="label")
    _, out = predict(trained, rows, "--reasons", 2)
    assert list(out)[4:] == [
        f"reason_{n}{part}" for n in "12" for part in ("", "_value", "_effect")
    ]
    named = [rows.at[row, name] for row, name in enumerate(out["reason_1"])]
    np.testing.assert_allclose(out["reason_1_value"].astype(float), named)
    asked = pyfunc(trained, 3).predict(rows, params={"reasons": 2})
    np.testing.assert_allclose(asked["reason_2_effect"], out["reason_2_effect"].astype(float))


def test_files_may_be_urls(trained):
    rows = trained.table(30, 9, drifted=True, first_id=5000)
    write_table("memory://scoring/in.csv", rows.assign(label=None))
    for command in ("predict", "suggest"):
        out = f"memory://scoring/{command}.csv"
        assert trained.json(command, "m", "memory://scoring/in.csv", "--out", out)["out"] == out
        assert len(read_table(out).frame) == 30
    again = trained.json("suggest", "m", "memory://scoring/in.csv", "--out", out, status=2)
    assert "may hold labels" in again["error"]


def test_dask_gives_the_same_reasons_and_reads_partitions(trained, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.chdir(trained.root)
    for seed in (1, 2):
        trained.save(
            trained.table(30, seed, drifted=True).drop(columns="a"), f"in/a={7 + seed}/0.csv"
        )
    command = "predict", "m", "in", "--reasons", 2, "--out"
    alone = trained.json(*command, "alone.csv")
    assert trained.json(*command, "dask.csv", "--dask", "local")["warnings"] == alone["warnings"]
    assert (trained.root / "dask.csv").read_text() == (trained.root / "alone.csv").read_text()
