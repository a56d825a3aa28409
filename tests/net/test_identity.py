"""Keys and digests that users have stored. Never record these anew.

With another `row_key`, rows would be scored twice. With another digest, every job would retrain.
"""

import json
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from .recording import Exact
from .tables import SENSORS, claims, labels, unlabelled

pytestmark = pytest.mark.slow


def contract(columns):
    """The settings' digest covers the contract's bytes, so these jobs bring their own."""
    rule = {
        "type": "expect_table_columns_to_match_set",
        "kwargs": {"column_set": columns, "exact_match": False},
        "severity": "critical",
    }
    meta = {"fewshift": {"format": 3, "roles": {"label": "verdict"}, "columns": {}}}
    return json.dumps({"name": "m", "expectations": [rule], "meta": meta})


def digests(night, step, **keys):
    night.job(**keys)
    trained = night.json("train job.yaml")
    assert trained["exit"] == 0, trained
    run = night.client.get_run(trained["run_id"]).data.tags
    version = night.client.get_model_version("m", str(trained["version"])).tags
    found = {key: run[key] for key in sorted(run) if key.endswith(".digest")}
    record = json.loads(version["fewshift.record"])
    found |= {key: record[f"fewshift.{key}"] for key in ("inputs", "labels", "settings")}
    retrained = {"retrained": trained["outcome"] != "unchanged"}
    night.record(step, retrained | {key: Exact(value) for key, value in found.items()})


def mixed(rows, seed):
    frame = claims(rows, seed, start="2024-01-01")
    number = np.arange(rows)
    return frame[["temp_c", "branch", "filed_on", "verdict"]].assign(
        gappy_n=frame.flow_l.where(number % 4 > 0),
        whole_n=number * 7 % 11,
        nullable_n=pd.Series(number % 5, dtype="Int64").where(number % 3 > 0),
        single_n=frame.volt_v.astype("float32"),
        money_n=[Decimal(f"{value:.2f}") for value in frame.hum_pct],
        urgent_b=number % 2 == 0,
        zip_c=np.array(["02139", "10001", "00501"])[number % 3],
        town_c=pd.Categorical(np.array(["Zürich", "東京", " Köln", None])[number % 4]),
        zoned_on=frame.filed_on.dt.tz_localize("Europe/Paris"),
        born_on=[date(1980 + n % 20, 1 + n % 12, 13) for n in number],
        wait_d=pd.to_timedelta(number * 13 % 200, unit="min"),
        vector_v=[[n % 5 / 2, n % 7 / 4] for n in number.tolist()],
    )


def test_identity_of_rows(night):
    source = mixed(120, 110)
    night.write("data_contracts/m.json", contract(list(unlabelled(source).columns)))
    night.save("source.parquet", source)
    digests(night, "digests", source="source.parquet")
    rows = mixed(6, 111)
    rows = pd.concat([rows, rows[:1]], ignore_index=True)
    text = rows.assign(vector_v=rows.vector_v.map(json.dumps))
    night.save("in/rows.parquet", rows)
    night.save("in/rows.csv", text)
    night.save("in/reordered.csv", unlabelled(text).iloc[:, ::-1])
    night.save("in/wider.csv", text.assign(extra_x=["a", None, "1.50", "b", "c", "d", "a"]))
    night.write("in/european.csv", text.to_csv(index=False, sep=";", decimal=","))
    lines = rows.astype({"money_n": float}).to_json(orient="records", lines=True, date_format="iso")
    night.write("in/rows.jsonl", lines)
    night.insert("claims", text.astype({"money_n": float, "wait_d": str}))
    inputs = {path.name: f"in/{path.name}" for path in sorted((night.root / "in").iterdir())}
    inputs["query"] = {"url_env": "WAREHOUSE", "query": "select * from claims"}
    for number, (name, location) in enumerate(inputs.items()):
        night.job(score={"input": location, "output": f"answers{number}/"})
        if night.run(name, "score job.yaml", only="scored set_aside").get("scored"):
            keys = pd.read_parquet(f"answers{number}").row_key
            night.record(f"{name}: row_key", [Exact(key) for key in keys])


def test_identity_of_jobs(night):
    source, target = claims(150, 112, start="2024-01-01"), claims(90, 113, 1000, "2024-02-01")
    night.write("data_contracts/m.json", contract([*SENSORS, "branch"]))
    night.save("source.csv", source)
    digests(night, "few settings", source="source.csv", id="claim_no")
    night.write("source.tsv", source.to_csv(index=False, sep="\t", decimal=","))
    elsewhere = {"source": "source.tsv", "schedule": {"cron": "0 2 * * *"}, "settle_seconds": 0.001}
    digests(night, "the same rows elsewhere", **elsewhere)

    def wider(frame):
        number = np.arange(len(frame))
        return frame.assign(exposure_w=1 + number % 3 / 2, patient_ref=frame.claim_no.str[:-1])

    night.save("source.parquet", wider(source))
    night.insert("claims", unlabelled(wider(target)))
    night.save("labels.csv", labels(target[:60]))
    night.save("pool.csv", unlabelled(wider(claims(40, 114, 2000, "2024-02-01"))))
    promotion = {"rule": "fresh", "min_gain": 0.01, "confidence": 0.8, "evidence_window": 60}
    promotion |= {"without_labels": "promote", "tolerance": 0.03, "approval": "manual"}
    settings = {
        "source": "source.parquet",
        "target": {"url_env": "WAREHOUSE", "query": "select * from claims order by claim_no"},
        "labels": "labels.csv",
        "pool": "pool.csv",
        "time": "filed_on",
        "group": "patient_ref",
        "weight": "exposure_w",
        "ignore": ["noise_db"],
        "trust": ["temp_c"],
        "segments": ["branch"],
        "types": {"branch": "category"},
        "read": {"missing": [-7, "unknown"], "date_order": "dmy"},
        "metric": "f1",
        "positive": "fraud",
        "decision": {"costs": {"missed": 10, "false_alarm": 1}},
        "recipes": ["linear", {"keep": [0.5], "select": "transport", "classify": "logistic"}],
        "seed": 7,
        "budget": 500,
        "max_rows": 5000,
        "label_delay": "2d",
        "promotion": promotion,
    }
    digests(night, "many settings", **settings)
    night.keys = {}
    night.save("in/1.csv", source)
    night.save("in/2.csv", target)
    watched = {"watch": "in/", "id": "claim_no", "time": "filed_on", "target_window": "20d"}
    watched |= {"target_rows": 50, "decision": {"flag_rate": "5%"}, "recipes": "lightgbm"}
    digests(night, "a watched folder", **watched, retrain_on="change", seed=0)
