"""Jobs over several nights. Each test's expectations are in goldens/, under its name."""

import numpy as np
import pandas as pd
import pytest

from .tables import SENSORS, claims, grades, known_on, labels, slow_claims, tickets, unlabelled

pytestmark = pytest.mark.slow

VERDICT = "outcome reason evidence version champion awaiting_approval waiting rows rollback "
VERDICT += "degraded alerts warnings notes"
FRESH = {"rule": "fresh"}
OTHER_RULE = (-1.6, 0, 0, 2.0, 0)


def test_default_blend_on_drift(night):
    night.recording.tolerance = 0.01

    def drifted(frame):
        return frame.assign(temp_c=(frame.temp_c * 1.8 + 32).round(2), volt_v=0.0)

    target = drifted(claims(160, 2, 1000))
    night.save("source.csv", claims(240, 1))
    night.save("target.csv", unlabelled(target))
    night.save("labels.csv", labels(target[:60]))
    night.save("next.csv", drifted(claims(60, 3, 2000)))
    night.run(
        "shift", "shift --source source.csv --target target.csv --label verdict --id claim_no"
    )
    keys = {"source": "source.csv", "target": "target.csv", "labels": "labels.csv"}
    trained = night.train("train", **keys, id="claim_no", recipes=None)
    night.logged("mlflow", trained["run_id"])
    night.record("contract", night.contract())
    night.predict("predict", "m next.csv")
    night.predict("predict in the old unit", "m source.csv")
    night.run("evaluate", "evaluate m next.csv")


def test_proven_rule_and_unchanged_nights(night):
    target = claims(200, 5, 1000, rule=OTHER_RULE)
    night.save("source.csv", claims(200, 4))
    night.save("target.csv", unlabelled(target))
    night.train("first", source="source.csv", id="claim_no", recipes=["linear", "lightgbm"])
    unchanged = night.train("unchanged")
    night.logged("unchanged: mlflow", unchanged["run_id"])
    night.text("unchanged again", "train job.yaml --details")
    night.train("no labels", only=VERDICT + " health shift", target="target.csv")
    night.save("labels/1.csv", labels(target))
    tested = night.train("labels", labels="labels/")
    night.logged("labels: mlflow", tested["run_id"])
    night.registered("registry")
    night.run("status", "status m")
    night.run("status of all", "status")
    night.run("report", "report m")
    night.run("prune", "prune m --keep 1 --dry-run")
    night.predict("reasons", "m target.csv --reasons 2")
    night.save("far.csv", unlabelled(target).assign(hum_pct=target.hum_pct + 100))
    night.predict("far rows", "m far.csv")


def test_three_classes(night):
    night.recording.skip_keys = "brier"  # Its scale is not settled for over two classes.
    target = grades(150, 7, 1000)
    night.save("source.parquet", grades(300, 6))
    night.save("target.parquet", target)
    first = night.train("first", source="source.parquet", id="claim_no", metric="f1")
    night.logged("mlflow", first["run_id"])
    costs = {"scrap": {"ok": 20, "review": 2}, "ok": {"scrap": 5}}
    night.train("costs", target="target.parquet", decision={"costs": costs}, promotion=FRESH)
    night.save("next.csv", grades(120, 8, 2000))
    night.predict("predict", "m/2 next.csv --reasons 1")
    night.run("evaluate", "evaluate m/1 m/2 next.csv")


def test_text(night):
    target = tickets(120, 10, 1000, topic="sofa")
    night.save("source.csv", tickets(240, 9))
    night.save("target.csv", target.assign(verdict=target.verdict[:50]))
    night.train("train", source="source.csv", target="target.csv", id="claim_no", recipes=["words"])
    night.record("contract", night.contract())
    night.save("next.csv", tickets(50, 11, 2000))
    night.predict("predict", "m next.csv --reasons 1")
    night.run(
        "shift", "shift --source source.csv --target target.csv --label verdict --id claim_no"
    )
    foreign = [f"zxq{n} wvk{n % 7} jjq{n % 5}" for n in range(120)]
    night.save("target.csv", unlabelled(target).assign(body_text=foreign))
    night.train("unknown words", only=VERDICT + " health")


def late_night(night, step, day, dated=False, **keys):
    rows, known = known_on(slow_claims(), day)
    night.save("claims.csv", rows)
    night.save("labels.csv", known if dated else labels(known))
    usual = {"watch": "claims.csv", "labels": "labels.csv", "id": "claim_no", "time": "filed_on"}
    return night.train(step, **usual, target_window="150d", promotion=FRESH, **keys)


def test_late_labels_with_label_time(night):
    late_night(night, "October", "2023-10-15", dated=True, label_time="closed_on")
    late_night(night, "December", "2023-12-26", dated=True)
    night.run("backtest", "backtest job.yaml --periods 4")
    early = pd.read_csv("labels.csv", dtype=str).assign(closed_on="2022-01-01")
    night.save("labels.csv", early)
    night.train("labels before their rows")


def test_late_labels_untold_then_label_delay(night):
    late_night(night, "untold", "2023-12-26")
    night.run("no champion", "predict m claims.csv --out answers.csv")
    late_night(night, "told", "2023-12-26", label_delay="90d")
    late_night(night, "too long", "2023-12-26", label_delay="900d")


def test_late_labels_with_default_label(night):
    rows, known = known_on(slow_claims(), "2023-12-26")
    night.save("claims.csv", rows)
    night.save("chargebacks/1.csv", known.loc[known.verdict == "fraud", ["claim_no"]])
    keys = {"watch": "claims.csv", "labels": "chargebacks/", "id": "claim_no", "time": "filed_on"}
    keys |= {"positive": "fraud", "default_label": "honest", "label_delay": "90d"}
    night.train("train", **keys, target_window="150d", metric="average_precision")
    night.predict("predict", "m claims.csv")


def test_costs_decide_and_segments(night):
    night.save("source.csv", claims(400, 12, rate=0.15))
    night.save("target.csv", claims(240, 13, 1000, rate=0.15))
    night.save("next.csv", claims(200, 14, 2000, start="2024-01-01", days=60, rate=0.15))
    keys = {"id": "claim_no", "positive": "fraud", "segments": ["branch"], "promotion": FRESH}
    costs = {"costs": {"missed": 10, "false_alarm": 1}}
    night.train("first", source="source.csv", **keys, decision=costs)
    second = night.train("second", target="target.csv")
    night.logged("mlflow", second["run_id"])
    night.run("thresholds", "decide m")
    for aim in ("precision=0.7", "flag_rate=5%", "threshold=0.3"):
        night.run(aim, f"decide m --decision {aim} --dry-run", only="decision version warnings")
    night.run("recall=0.9", "decide m --decision recall=0.9")
    night.run("promote", "promote m 3")
    night.registered("registry")
    night.predict("predict", "m next.csv")
    night.run("evaluate", "evaluate m/1 m/3 next.csv")
    night.run("evaluate by branch", "evaluate m/1 next.csv --by branch", only="by segments")
    night.train("the job's decision differs", only=VERDICT + " decision")


def test_groups_weights_and_suggest(night):
    def visits(rows, seed, first):
        frame = claims(rows, seed, first)
        patients = [f"p{(first + row) // 3}" for row in range(rows)]
        return frame.assign(patient_ref=patients, exposure_w=1 + np.arange(rows) % 4 / 2)

    target = visits(300, 16, 3000)
    night.save("source.csv", visits(300, 15, 0))
    night.save("target.csv", unlabelled(target))
    keys = {
        "id": "claim_no",
        "group": "patient_ref",
        "weight": "exposure_w",
        "ignore": ["noise_db"],
    }
    night.train("first", source="source.csv", target="target.csv", **keys, metric="roc_auc")
    night.run("suggest", "suggest m target.csv --count 60 --out picked.csv")
    picked = night.output("suggest: rows", "picked.csv")
    truth = target.set_index("claim_no").verdict
    night.save("labels.csv", picked.assign(verdict=picked.claim_no.map(truth)))
    night.train("suggested labels", labels="labels.csv", promotion=FRESH)
    night.run("evaluate", "evaluate m/1 labels.csv")
    night.run("evaluate learned rows", "evaluate m/2 labels.csv", only="versions warnings")


def test_approval_rollback_and_probation(night):
    def week(number, rows, **rule):
        night.save(f"in/week{number}.csv", claims(rows, 20 + number, 1000 * number, **rule))

    week(1, 60)
    week(2, 60)
    manual = FRESH | {"approval": "manual"}
    night.train("first waits", only=VERDICT, watch="in/", id="claim_no", promotion=manual)
    night.run("status while it waits", "status m")
    night.run("approve", "promote m --reason 'Checked by branch'")
    week(3, 400, rule=OTHER_RULE)
    night.train("second waits", only=VERDICT + " health")
    night.run("approve the second", "promote m 2")
    week(4, 400)
    night.train("probation", only=VERDICT + " health", promotion=FRESH)
    night.run("promote by hand", "promote m 2")
    night.run("rollback", "rollback m --reason 'It flags too much'")
    week(5, 200)
    night.train("pinned", only=VERDICT)
    night.run("unpin", "unpin m")
    night.run("no such version", "promote m 99")
    night.run("card", "report m/2")
    night.run("status", "status m")
    night.registered("registry")
    night.run("prune", "prune m --keep 1 --dry-run")


def test_incumbent(night):
    import mlflow.sklearn
    from sklearn.linear_model import LogisticRegression

    old = claims(300, 30, rule=(1.6, 0, 0, 0, 0))
    for name, rows in (("weak", old), ("strong", claims(2000, 33, rule=(1, 2.5, 0, 0, 0)))):
        model = LogisticRegression(solver="newton-cholesky").fit(rows[SENSORS], rows.verdict)
        mlflow.sklearn.save_model(
            model, name, pip_requirements=[], serialization_format="cloudpickle"
        )
    night.save("source.csv", claims(200, 31, rule=(1, 0.8, 0, 0, 0)))
    target = claims(240, 32, 1000, rule=(1, 2.5, 0, 0, 0))
    night.save("target.csv", target)
    keys = {"source": "source.csv", "target": "target.csv", "id": "claim_no", "promotion": FRESH}
    night.train("behind", only=VERDICT + " incumbent", **keys, incumbent="strong")
    night.train("ahead", incumbent="weak")
    night.save("next.csv", claims(150, 34, 2000, rule=(1, 2.5, 0, 0, 0)))
    night.run("evaluate", "evaluate m/2 ./weak next.csv")


def test_watched_folder_with_a_damaged_file(night):
    for number in (1, 2, 10):
        night.save(f"in/batch{number}.csv", claims(100 + number, 50 + number, 1000 * number))
    night.train("first", watch="in/", id="claim_no", promotion=FRESH)
    night.run("backtest", "backtest job.yaml --labels-per-period 60")
    night.write("in/batch11.parquet", claims(80, 61, 11000).to_parquet()[:900])
    night.train("damaged")
    night.train("skipped", only=VERDICT)
    night.save("in/batch11.parquet", claims(80, 61, 11000).assign(flow_l=np.nan))
    night.train("repaired, with an outage")


def test_max_rows(night):
    night.save("source.csv", claims(4000, 70, rate=0.04))
    night.save("target.csv", claims(300, 71, 10000, rate=0.1))
    keys = {"source": "source.csv", "target": "target.csv", "id": "claim_no"}
    trained = night.train("train", **keys, max_rows=1000, recipes=["lightgbm"])
    night.logged("mlflow", trained["run_id"])
    night.predict("predict", "m target.csv")


def test_scoring_with_an_id_into_sqlite(night):
    def stored(step):
        with night.database() as connection:
            night.table(step, pd.read_sql("select * from answers order by claim_no", connection))

    def dated(rows, seed, first, start):
        frame = claims(rows, seed, first, start=start)
        return frame.assign(filed_on=frame.filed_on.astype(str))

    night.save("source.csv", dated(300, 80, 0, "2024-01-01"))
    february = dated(150, 81, 1000, "2024-02-01")
    night.insert("claims", unlabelled(february))
    query = {"url_env": "WAREHOUSE", "query": "select * from claims order by claim_no"}
    score = {"input": query, "output": {"url_env": "WAREHOUSE", "table": "answers"}, "reasons": 1}
    keys = {"source": "source.csv", "id": "claim_no", "time": "filed_on", "promotion": FRESH}
    night.job(**keys, score=score, decision={"costs": {"missed": 5, "false_alarm": 1}})
    night.run("no champion", "score job.yaml")
    night.train("train", only=VERDICT)
    scored = night.run("score", "score job.yaml")
    night.logged("score: mlflow", scored["run_id"])
    stored("answers")
    night.run("nothing new", "score job.yaml")
    night.save("labels.csv", labels(february))
    night.train("labels", only=VERDICT + " health", target=query, labels="labels.csv")
    march = unlabelled(dated(60, 82, 2000, "2024-03-05")).assign(temp_c=None)
    march = march.astype({"flow_l": object})
    march.loc[3, "flow_l"], march.loc[7, "claim_no"] = "oops", None
    night.insert("claims", march)
    night.run("an outage and bad rows", "score job.yaml")
    night.record("set aside", set_aside(night))
    with night.database() as connection:
        connection.execute("update claims set flow_l = 50 where flow_l = 'oops'")
    night.run("corrected", "score job.yaml")
    stored("all answers")
    night.run("status", "status m")


def test_scoring_without_an_id_into_a_folder(night):
    def rows(count, seed):
        return claims(count, seed).drop(columns="claim_no")

    def stored(step):
        frame = pd.read_parquet("answers")
        frame["row_origin"] = frame.row_origin.str.replace(f"{night.root}/", "")
        night.table(step, frame.sort_values("row_key", ignore_index=True))

    night.save("source.csv", rows(300, 90))
    monday = rows(80, 91)
    night.save("in/1.csv", unlabelled(pd.concat([monday, monday[:3]])))
    night.train(
        "train", only=VERDICT, source="source.csv", score={"input": "in/", "output": "answers/"}
    )
    night.run("score", "score job.yaml")
    stored("answers")
    tuesday = unlabelled(pd.concat([rows(40, 92), monday[:2]], ignore_index=True))
    tuesday = tuesday.assign(flow_l=(tuesday.flow_l * 1000).round()).astype({"temp_c": object})
    tuesday.loc[5, "temp_c"] = "warm"
    night.save("in/2.csv", tuesday)
    night.write("in/3.parquet", b"PAR1 and no more")
    night.run("another unit and bad rows", "score job.yaml")
    night.record("set aside", set_aside(night))
    night.run("nothing new", "score job.yaml")
    stored("all answers")
    night.save("labels.csv", monday)
    night.train("labels by value", only=VERDICT + " health", target="in/1.csv", labels="labels.csv")
    night.run("status", "status m")


def set_aside(night):
    text = (night.root / "reports/m/set_aside.csv").read_text()
    night.recording.transcribe("set_aside.csv", text)
    frame = pd.read_csv("reports/m/set_aside.csv", dtype=str)
    return {"order": list(frame.columns), "warnings": frame.reason.tolist()}


def test_contracts_and_bad_input(night):
    source = claims(200, 95)
    night.save("source.csv", source)
    night.run("init", "init --name m --source source.csv --label verdict --id claim_no")
    night.record("contract", night.contract())
    night.run("train", "train m.yaml --recipe linear", only=VERDICT)
    later = claims(60, 96, 1000)
    faults = {
        "sound": later,
        "lost column": later.drop(columns="flow_l"),
        "new class": later.assign(verdict=["unsure"] * 5 + list(later.verdict[5:])),
        "word among numbers": later.assign(temp_c=["warm", *later.temp_c[1:]]),
        "out of range": later.assign(hum_pct=later.hum_pct + 500),
        "gaps": later.assign(volt_v=later.volt_v[:10]),
        "new category": later.assign(branch="east"),
        "extra column": later.assign(extra_x=1.5),
        "no rows": later[:0],
    }
    for name, frame in faults.items():
        file = f"{name.replace(' ', '_')}.csv"
        night.save(file, frame)
        night.run(f"check: {name}", f"check m {file}")
        night.run(f"predict: {name}", f"predict m {file} --out answers.csv")
    night.run("violation", "train m.yaml --recipe linear --target lost_column.csv")
    night.run("no such file", "train m.yaml --recipe linear --target nowhere.csv")
    night.run(
        "the source as target", "train m.yaml --recipe linear --target source.csv", only=VERDICT
    )
    night.train("unknown key", source="source.csv", colour="red")
    night.run("no such label", "init --name other --source source.csv --label outcome")
    night.run("no such model", "predict other source.csv --out answers.csv")
    night.run("no such metric", "train m.yaml --metric luck")
    night.run("the champion stays", "status m")
