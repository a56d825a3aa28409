"""A version in MLflow's own tools, and `predict` without them."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fewshift.errors import InputError
from fewshift.scoring.versions import VersionFinder


@pytest.fixture(scope="module")
def folder(three_versions):
    return three_versions[0].store.client.get_model_version("m", "1").source


@pytest.fixture(scope="module")
def loaded(folder):
    import mlflow.pyfunc

    return mlflow.pyfunc.load_model(folder)


def test_mlflow_evaluates_a_version_as_a_classifier(trained, folder, loaded, rows, monkeypatch):
    import mlflow

    rows.loc[:2, "label"] = "well"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", trained.store.uri)
    with mlflow.start_run(experiment_id=trained.store.experiment_id("evaluation")):
        result = mlflow.models.evaluate(folder, rows, targets="label", model_type="classifier")
    answers = loaded.predict(rows)
    assert answers.columns.tolist() == ["prediction", "probability_ill", "probability_well"]
    assert result.metrics["accuracy_score"] == (answers["prediction"] == rows["label"]).mean() < 1


def test_columns_as_spark_passes_them_get_the_same_answers(loaded, rows):
    numbered = rows[list("abcde")].set_axis(list("01234"), axis=1)
    pd.testing.assert_frame_equal(loaded.predict(numbered), loaded.predict(rows))
    nested = rows.assign(meta=[{"from": "app"}] * len(rows))
    pd.testing.assert_frame_equal(loaded.predict(nested), loaded.predict(rows))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")
def test_spark_scores_a_version(folder, loaded, rows, monkeypatch):
    sql = pytest.importorskip("pyspark.sql")
    import mlflow.pyfunc

    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    rows.loc[0, "a"] = np.nan
    builder = sql.SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    with builder.getOrCreate() as spark:
        answer, frame = mlflow.pyfunc.spark_udf(spark, folder), spark.createDataFrame(rows)
        by_name, in_order = answer(sql.functions.struct(*"edcba")), answer(*"abcde")
        found = frame.select(by_name.alias("named"), in_order.alias("ordered")).collect()
    with pytest.warns(UserWarning, match="1 gap"):
        expected = loaded.predict(rows).to_dict("records")
    assert (
        [row.named.asDict() for row in found] == [row.ordered.asDict() for row in found] == expected
    )


def test_the_embedded_store_is_read_directly_only_where_it_is_sure(three_versions, trained):
    root = three_versions[0].root
    found = [VersionFinder(root, "m", wanted).find() for wanted in (None, 2)]
    assert [(each.number, each.folder.is_relative_to(root)) for each in found] == [
        (3, True),
        (2, True),
    ]
    # A copy's paths are the original's, until the registry has opened it.
    assert VersionFinder(trained.root, "m", 2).find() == replace(found[1], folder=None)
    assert VersionFinder(trained.root, "m", 2).find().folder.is_relative_to(trained.root)
    trained.store.client.delete_model_version("m", "2")
    for name, wanted in (("m", 2), ("m", 2**70), ("m", "other"), ("other", 1)):
        with pytest.raises(InputError):
            VersionFinder(trained.root, name, wanted).find()
