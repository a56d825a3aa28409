import json
import sqlite3
from contextlib import closing
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import Uuid

from fewshift import pyfunc
from fewshift.errors import ContractError, InputError
from fewshift.events import feed as feeds
from fewshift.events.arrival import recount
from fewshift.events.feed import Feed
from fewshift.jobs import ingest as ingestion
from fewshift.jobs.encoding import INPUTS, digests, encode_job
from fewshift.jobs.history import (
    checked_events,
    events_contract,
    feeds_of,
    history_gain,
    training_schema,
)
from fewshift.jobs.job_file import load_job
from fewshift.jobs.new_job import initialise
from fewshift.jobs.rows import assemble
from fewshift.jobs.workspace import Workspace
from fewshift.model.storage import pack, save_model
from fewshift.tables.options import SqlQuery
from fewshift.tables.read import map_here
from fewshift.tables.sql import database
from fewshift.training.train import train


def job_in(folder, rows, orders, **flags):
    rows.to_csv(folder / "rows.csv", index=False)
    orders.to_parquet(folder / "orders.parquet")
    given = {"name": "m", "source": str(folder / "rows.csv"), "label": "label", "time": "at"}
    given |= {"ignore": ["customer"], "recipes": ["logistic"], "settle_seconds": 0}
    return load_job(None, given | {"events": {"orders": folder / "orders.parquet"}} | flags)


def encoded(job):
    tables = assemble(job, ingestion.ingest(job))
    return encode_job(job, tables, previous=None, champion=None, now=0)


def codes(model, rows):
    return [finding.code for finding in pyfunc.answer(model, rows).stats.counts.findings]


@pytest.fixture(scope="module")
def trained(shop, tmp_path_factory):
    """A model whose rows have nothing but their key and their time, its rows and its events."""
    rows, orders = shop()
    rows = rows.drop(columns="noise")
    job = job_in(tmp_path_factory.mktemp("shop"), rows[:300], orders)
    found = encoded(job)
    return train(found.dataset, found.settings).model, rows, orders, found


def test_history_alone_is_learned_and_its_gain_is_measured(trained):
    model, rows, _, found = trained
    scored = pyfunc.answer(model, rows[300:], reasons=1)
    assert np.mean(scored.table.prediction == rows.label[300:]) > 0.75
    assert not scored.stats.counts.gaps and not scored.stats.counts.findings
    assert "value" in model.described(scored.table.reason_1.mode()[0]).split()
    gain = history_gain(found.dataset)
    assert gain["flat"] == 0.5 and gain["with_history"] > 0.8 and gain["low"] > 0


def test_a_stored_model_follows_its_file_and_keeps_no_credentials(trained, tmp_path):
    model, rows, orders, _ = trained
    (path := tmp_path / "orders.csv").write_text(orders[::2].to_csv(index=False))
    save_model(model.with_events({"orders": str(path)}), tmp_path)
    stored, expected = pyfunc.load(tmp_path), pyfunc.answer(model, rows).table
    assert not stored.predict(rows).equals(expected)
    path.write_text(orders.to_csv(index=False))
    pd.testing.assert_frame_equal(stored.predict(rows), expected, check_exact=True)
    one = stored.predict({"customer": str(rows.customer[9]), "at": rows["at"][9].isoformat()})
    assert one.probability_1.item() == pytest.approx(expected.probability_1[9])
    signed = model.with_events({"orders": "https://me:s3cret@host/o.csv?sig=s3cret"})
    assert "s3cret" not in pack(signed)[0]
    with pytest.raises(InputError, match="needs the column 'at'"):
        stored.predict(rows.drop(columns="at"))


def test_events_in_a_workspace_move_with_it(trained, tmp_path):
    feed = Feed("/old/data/o.csv", workspace="/old")
    model = trained[0].with_events({"orders": feed})
    assert model.events_in(tmp_path, {}) == {"orders": feed}
    (tmp_path / "data").mkdir()
    (tmp_path / "data/o.csv").write_text("a\n1")
    assert model.events_in(tmp_path, {})["orders"].location == str(tmp_path / "data/o.csv")
    with pytest.raises(InputError, match="Its events are 'orders'"):
        model.events_in(tmp_path, {"order": "o.csv"})


def test_a_rows_fingerprint_is_its_key_and_time_whatever_the_events(trained):
    model, rows, orders, _ = trained
    prints = model.schema.fingerprints(rows, model.needed)
    other = model.with_events({"orders": Feed(orders[:10])}).schema
    assert len(set(prints)) == len(rows) and (other.fingerprints(rows) == prints).all()


def test_a_feed_that_stops_is_stale_and_new_customers_are_no_fault(trained):
    model, rows, orders, _ = trained
    new = rows[350:]

    def reading(events):
        return model.with_events({"orders": Feed(events)})

    assert codes(model, new) == codes(model, new.assign(customer=999)) == []
    assert codes(reading(orders[orders["at"] < rows["at"][330]]), new) == ["stale_events"]
    assert codes(reading(orders[:0]), new) == ["stale_events"]
    assert codes(reading(orders[orders["at"] > rows["at"][330]]), new) == ["events_cut_short"]
    assert codes(model, rows.assign(customer="c" + rows.customer.astype(str))) == ["no_history"]
    cents = orders.assign(value=orders.value * np.where(orders["at"] > rows["at"][300], 100, 1))
    assert codes(reading(cents), new) == ["events_changed"]
    empty = orders.assign(value=orders.value.where(orders["at"] < rows["at"][300]))
    assert codes(reading(empty), new) == ["events_changed"]


@pytest.mark.parametrize(("delay", "advised"), [("0D", None), ("68h", "lag: 3d")])
def test_events_that_come_late_are_told_with_the_lag_to_set(trained, shop, delay, advised):
    model, rows = trained[:2]
    orders, today = shop(events=20_000)[1], rows["at"][380]
    tonight = pd.DataFrame({"customer": range(40), "at": today})
    counts = {}
    for events in (orders[orders["at"] < today - pd.Timedelta(delay)], orders):
        schema = model.with_events({"orders": Feed(events)}).schema
        found, counts = recount(schema, tonight, json.loads(json.dumps(counts)), {"orders": 0})
    assert [advised in finding.advice for finding in found] == [True] * bool(advised)


def test_a_raised_lag_hides_events_from_the_champion_too(trained):
    model, rows, orders, _ = trained
    row, lag = rows[-1:], pd.Timedelta("30D")
    feeds = Feed(orders), Feed(orders, lag=lag.total_seconds())
    feeds += (Feed(orders[orders["at"] < row["at"].item() - lag]),)
    fresh, judged, real = (
        model.with_events({"orders": f}).schema.encode(row).values for f in feeds
    )
    assert np.array_equal(judged, real) and not np.array_equal(judged, fresh)


@pytest.mark.parametrize("spelling", ["{}", "{:05d}", "C'{}:x"])
def test_a_database_gives_only_the_rows_keys_recent_events(
    trained, tmp_path, monkeypatch, spelling
):
    model, rows, orders, _ = trained
    old = orders.assign(at=orders["at"] - pd.Timedelta("3000D"))
    orders, rows = pd.concat([old, orders]), rows[-5:]
    if spelling != "{}":
        orders = orders.assign(customer=orders.customer.map(spelling.format))
    if "C" in spelling:
        rows = rows.assign(customer=rows.customer.map(spelling.format))
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        orders.to_sql("orders", database, index=False)
    monkeypatch.setenv("SHOP", f"sqlite:///{tmp_path}/shop.db")
    query = SqlQuery("SHOP", "select * from orders where channel not like '%:x' -- all\n;")
    read, stream = [], feeds.stream_tables

    def counted(*arguments):
        for table in stream(*arguments):
            read.append(len(table.frame))
            yield table

    monkeypatch.setattr(feeds, "stream_tables", counted)
    asked = model.with_events({"orders": query})
    found = pyfunc.answer(asked, rows)
    assert found.table.equals(
        pyfunc.answer(model.with_events({"orders": Feed(orders)}), rows).table
    )
    assert 0 < sum(read) < len(orders) / 12 and not found.stats.counts.findings
    assert codes(asked, rows.assign(at=rows["at"] + pd.Timedelta("30D"))) == ["stale_events"]


def test_postgres_is_asked_by_its_own_types(shop, tmp_path, monkeypatch, postgres_url):
    rows, orders = (t.assign(customer=[UUID(int=n + 2**100) for n in t.customer]) for t in shop())
    monkeypatch.setenv("SHOP", postgres_url)
    with database("SHOP", "the test") as connection:
        zoned = orders[["customer", "at"]].assign(at=orders["at"].dt.tz_localize("UTC"))
        zoned.to_sql(
            "Visits", connection, index=False, dtype={"customer": Uuid}, if_exists="replace"
        )
        connection.commit()
    query = {"url_env": "SHOP", "query": 'select customer, at::timestamptz as "At" from "Visits"'}
    rows["customer"] = rows.customer.astype(str).str.upper()
    job = job_in(tmp_path, rows, orders[["at"]], events={"visits": query})
    tables = checked_events(job, tmp_path / "m.json", assemble(job, ingestion.ingest(job)))
    held = training_schema(job, tables)
    asked, expected = held.with_events(feeds_of(job)).encode(rows[-5:]), held.encode(rows[-5:])
    assert (
        np.array_equal(asked.values, expected.values) and expected.values[:, 1:].std(axis=0).any()
    )


def test_a_large_table_is_streamed_and_divided_by_key(trained, tmp_path, monkeypatch):
    _, rows, orders, whole = trained
    job, shares = job_in(tmp_path, rows[:300], orders), []
    monkeypatch.setattr(ingestion, "WHOLE_GIGABYTES", 5e-5)
    monkeypatch.setattr(feeds, "_EVENTS_AT_ONCE", 1000)

    def map_parts(work, shared, parts):
        assert all(part.size == Path(part.location).stat().st_size for part in parts)
        shares.extend(set(part.rows.cells) for part in parts)
        return map_here(work, shared, parts)

    tables = assemble(job, ingestion.ingest(job))
    schema = training_schema(job, tables, map_parts=map_parts)
    assert tables.events["orders"].table is None
    assert len(shares) > 2 and sum(map(len, shares)) == rows.customer[:300].nunique()
    (tmp_path / "orders.parquet").unlink()
    assert np.array_equal(schema.encode(rows[:300]).values, whole.dataset.source.values)


def test_new_events_are_a_change_and_a_contract_guards_them(trained, tmp_path):
    _, rows, orders, first = trained
    job = job_in(tmp_path, rows[:300], orders)
    made = initialise(job, Workspace(tmp_path))
    entry = load_job(made.path, {}).events["orders"]
    assert (entry.key, entry.time) == ("customer", "at")
    assert events_contract(made.contract, "orders").exists()
    orders[:-1].to_parquet(tmp_path / "orders.parquet")
    assert digests(job, encoded(job))[INPUTS] != digests(job, first)[INPUTS]
    orders.assign(value=orders.channel).to_parquet(tmp_path / "orders.parquet")
    with pytest.raises(ContractError, match="'value' is not a number"):
        checked_events(job, made.contract, assemble(job, ingestion.ingest(job)))


def test_a_jobs_own_rows_as_events_do_not_give_their_labels_away(shop, tmp_path):
    rows, orders = shop()
    job = job_in(tmp_path, rows, orders, events={"earlier": tmp_path / "rows.csv"})
    names = encoded(job).dataset.schema.derived
    assert any("noise" in name for name in names) and not any("label" in name for name in names)
