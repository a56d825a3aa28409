import numpy as np
import pandas as pd
import pytest

from fewshift.jobs.encoding import encode_job
from fewshift.jobs.ingest import ingest
from fewshift.jobs.job import Job
from fewshift.jobs.rows import assemble
from fewshift.report.served import served_sentences, served_tables
from fewshift.scoring.feedback import Feedback, with_feedback
from fewshift.scoring.outputs import open_output
from fewshift.scoring.run import ScoringRun, Spool
from fewshift.scoring.served import measure_output
from fewshift.tables.weights import label_weights


def scored(office, rows, audit=0.0, **keys):
    """Score the rows into a folder, and return the job and the answers in their order."""
    office.store(rows.drop(columns="fraud"))
    job = office.job(labels=str(office.root / "labels.csv"), time="day", **keys)
    job = job.model_copy(update={"score": job.score.model_copy(update={"audit": audit})})
    run = ScoringRun(job, office.champion, 1, open_output(job))
    run.begin()
    run.write(Spool(run.answer(run.admit(run.read(run.sources)))))
    return job, pd.concat(open_output(job).read(), ignore_index=True)


def retraining(office, job, labels):
    """Return the figures as served, and the tables that a version would learn from."""
    labels.to_csv(job.labels, index=False)
    figures, feedback = measure_output(job, 1, {1: office.champion}.get, {})
    tables = assemble(job, ingest(job))
    return figures, with_feedback(job, tables, office.champion.model, feedback)


def fraud_rate(tables):
    frame = tables.columns("fraud", "fewshift_label_weight").frame.dropna(subset="fraud")
    weights = label_weights(frame, None, np.ones(len(frame), bool), str)
    return np.average(frame["fraud"].astype(float), weights=weights), len(frame)


def alerts(findings):
    return [(found.code, found.columns) for found in findings if found.severity == "alert"]


@pytest.mark.parametrize("key", ["claim", None])
def test_labels_of_flagged_rows_tell_only_the_precision_and_are_not_learned(office, key):
    rows = office.claims(1500).drop(columns=[] if key else "claim")
    job, answers = scored(office, rows, id=key)
    flagged = (answers["prediction"] == 1) & (rows.index >= 300)
    served, tables = retraining(office, job, rows[flagged | (rows.index < 300)])
    whole = served["overall"]
    assert whole["precision"] == pytest.approx(rows["fraud"][flagged].mean())
    assert [whole[name] for name in ("recall", "score", "cost", "labelled_rate")] == [None] * 4
    assert whole["unknown"] and not any(period["complete"] for period in served["periods"])
    assert "`score.audit: " in " ".join(served_sentences(served))
    assert alerts(tables.notes) == [("flagged_labels", ())]
    assert fraud_rate(tables) == (rows["fraud"][:300].mean(), 300)


def test_a_source_of_labelled_rows_alone_shows_it_after_the_scored_rows_have_gone(office):
    rows = office.claims(1500)
    job, answers = scored(office, rows)
    office.store(rows[(answers["prediction"] == 1) | (rows.index < 300)])
    tables = retraining(office, job, rows[:1])[1]
    assert alerts(tables.notes) == [("flagged_labels", ())] and fraud_rate(tables)[1] == 300


def test_unflagged_rows_whose_labels_only_take_longer_raise_nothing(office):
    rows = office.claims(1500)
    job, answers = scored(office, rows, label_time="known", label_delay="300d")
    wait = np.where(answers["prediction"] == 1, 0, 300)
    known = pd.to_datetime(rows["day"]) + pd.to_timedelta(wait, "D")
    tables = retraining(office, job, rows.assign(known=known)[rows.index + wait < 1500])[1]
    assert not alerts(tables.notes) and fraud_rate(tables)[0] == pytest.approx(0.2, abs=0.02)


def test_with_an_audit_the_figures_and_the_labels_are_fair(office):
    rows = office.claims(3000)
    job, answers = scored(office, rows, audit=0.2)
    sought = (answers["prediction"] == 1) | answers["audit"].astype(bool) | (rows.index < 300)
    served, tables = retraining(office, job, rows[sought])
    whole, frauds = served["overall"], answers[300:][rows["fraud"][300:] == 1]
    assert rows["fraud"][sought].mean() > 0.33 and not alerts(tables.notes)
    assert [whole["labelled_rate"], fraud_rate(tables)[0]] == pytest.approx([0.2, 0.2], abs=0.02)
    ends = whole["recall_interval"]
    assert ends["low"] < frauds["prediction"].mean() < ends["high"] and whole["complete"]
    assert "audited" in served_tables(served, 3)[0].rows[0][-1]


def test_audited_labels_do_not_seem_to_come_late_when_the_class_grows(office):
    rows = office.claims(3000)
    rows.loc[2000::4, ["amount", "fraud"]] = 3, 1
    job, answers = scored(office, rows, audit=0.2)
    sought = (answers["prediction"] == 1) | answers["audit"].astype(bool) | (rows.index < 300)
    tables = retraining(office, job, rows[sought])[1]
    assert encode_job(job, tables, previous=None, champion=None, now=2e9).gate_data.bias is None


def test_the_log_of_a_server_shows_it_too(office):
    rows = office.claims(900)
    said = (rows["amount"] > 1).astype(int)
    answers = {"fewshift_log": 1, "prediction": said, "audit": (said == 0) & (rows.index % 9 == 0)}
    answers["scored_at"] = "2024-01-01T00:00:00Z"
    (folder := office.root / "served").mkdir()
    log = rows.drop(columns="fraud").assign(**answers)[300:]
    log.to_json(folder / "a.jsonl", orient="records", lines=True)
    rows[:300].to_csv(office.root / "old.csv", index=False)
    rows[300:][said[300:] == 1].to_csv(office.root / "labels.csv", index=False)
    places = {"source": "old.csv", "watch": "served", "labels": "labels.csv"}
    places = {key: str(office.root / name) for key, name in places.items()}
    job = Job(name="m", label="fraud", id="claim", settle_seconds=0, **places)
    read = ingest(job)
    tables = with_feedback(job, assemble(job, read), office.champion.model, Feedback(), read.logs)
    assert alerts(tables.notes) == [("flagged_labels", ())] and fraud_rate(tables)[1] == 300


@pytest.mark.parametrize(("more", "codes"), [(0, []), (0.25, ["miscalibrated"])])
def test_a_sure_gap_between_probabilities_and_labels_is_an_alert(office, more, codes):
    rows = office.claims(1500)
    job, answers = scored(office, rows)
    rows["fraud"] |= (np.random.default_rng(1).random(1500) < more) & (rows.index >= 1200)
    served = retraining(office, job, rows)[0]
    assert served["overall"]["labelled_rate"] == pytest.approx(rows["fraud"][300:].mean())
    mean = answers["probability_1"][300:].mean()
    assert served["overall"]["mean_probability"] == pytest.approx(mean)
    assert [f["code"] for f in served["findings"] if f["severity"] == "alert"] == codes


CHANGES = {
    "in one class": (lambda r: {"amount": r["amount"] + r["fraud"]}, "changed_after_answer"),
    "further in one": (
        lambda r: {"amount": r["amount"] + 1 + 3 * r["fraud"]},
        "changed_after_answer",
    ),
    "to a word": (
        lambda r: {"region": r["region"].mask((r["fraud"] == 1) & (r.index % 3 == 0), "closed")},
        "changed_after_answer",
    ),
    "in all alike": (lambda r: {"amount": r["amount"] + 1}, "changed_rows"),
    "at random": (lambda r: {"amount": r["amount"] + (r.index % 3 == 0)}, "changed_rows"),
}


@pytest.mark.parametrize(("change", "code"), CHANGES.values(), ids=CHANGES)
def test_a_column_that_changed_since_it_was_scored_is_named(office, change, code):
    rows = office.claims(1200)
    job, _ = scored(office, rows)
    office.store(rows.assign(**change(rows)).drop(columns="fraud"))
    tables = retraining(office, job, rows[["claim", "fraud"]])[1]
    assert [(note.code, note.columns) for note in tables.notes] == [(code, tuple(change(rows)))]
    assert (tables.leak is not None) == (code == "changed_after_answer")


def test_an_id_that_came_back_as_another_row_is_an_alert(office):
    rows = office.claims(800)
    job, _ = scored(office, rows)
    rows = pd.concat([rows[:600], office.claims(200, 2000).assign(claim=rows["claim"][600:].array)])
    office.store(rows.drop(columns="fraud"))
    tables = retraining(office, job, rows[["claim", "fraud"]])[1]
    assert [code for code, _ in alerts(tables.notes)] == ["reused_ids"]
