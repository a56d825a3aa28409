"""A user's nightly program, written against 0.3.0's manual. It runs in that release's workspace."""

import json

import pandas as pd

import fewshift_flows

scored = fewshift_flows.score("kept.yaml")
assert (scored["scored"], scored["version"], scored["alerts"]) == (0, 2, [])
answers = pd.read_parquet("scored")
assert {"id", "prediction", "probability_ill", "model_version", "scored_at"} <= set(answers)

status = fewshift_flows.status("kept")
assert status["champion"] == 2 and not status["awaiting_approval"] and "served" in status
compared = fewshift_flows.evaluate(["kept/1", "kept/2"], pd.read_csv("target.csv"))
assert compared["overall"]["rows"] == 90 and len(compared["versions"]) == 2

summary = fewshift_flows.train("kept.yaml", force=True)
assert {segment["value"] for segment in summary["segments"]} == {"north", "south", "east"}
print(json.dumps(summary))
