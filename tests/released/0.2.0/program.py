"""A user's nightly program, written against 0.2.0's manual. It runs in that release's workspace."""

import json

import mlflow
import pandas as pd

import fewshift_flows
from fewshift import FewShiftClassifier
from fewshift.errors import InputError

summary = fewshift_flows.train("kept.yaml", ".", True)
assert summary["outcome"] in ("promoted", "held") and summary["rows"]["source"] == 120
assert summary["score"]["low"] <= summary["score"]["value"] <= summary["score"]["high"]
assert summary["decision"]["asked"] == {"recall": 0.9}
assert {"logistic", "kernel", "trees"} <= {recipe["name"] for recipe in summary["recipes"]}

rows = pd.read_csv("rows.csv")
mlflow.set_tracking_uri("sqlite:///mlruns/mlflow.db")
assert mlflow.get_run(summary["run_id"]).data.metrics["score"] == summary["score"]["value"]
answers = mlflow.pyfunc.load_model(f"models:/kept/{summary['version']}").predict(rows)
assert list(answers) == ["prediction", "probability_ill", "probability_well"]

source, target = (pd.read_csv(f"{name}.csv").drop(columns="id") for name in ("source", "target"))
labels, few = source.pop("label"), target.pop("label").where(target.index < 30)
own = FewShiftClassifier(recipes=["logistic"], decision={"recall": 0.9})
own.fit(source, labels, X_target=target, y_target=few)
assert own.predict_proba(rows).shape == (40, 2) and len(own.explain(rows)) == 40
assert own.estimate_ is not None and own.decision_ is not None
assert len(own.feature_importances_) == source.shape[1]
try:
    own.predict(rows.drop(columns="a"))
except InputError:
    print(json.dumps(summary))
