import numpy as np
import pandas as pd
import pytest

from fewshift.drift.monitor import Monitor
from fewshift.drift.outages import find_outages, weighed
from fewshift.drift.periods import calendar_columns
from fewshift.drift.profile import Profile
from fewshift.tables.inference import infer_schema

WEEK = 70


def daily(count, seed, start):
    """Ten rows a day, with a region, a price, and a rate that changes only from month to month."""
    rng = np.random.default_rng(seed)
    day = pd.Timestamp(start) + pd.to_timedelta(np.arange(count) // 10, "D")
    a, b = rng.normal(size=(2, count))
    region = rng.choice(["north", "south", "east"], count)
    return pd.DataFrame(
        {"a": a, "price": np.exp(4 + b / 3), "region": region, "rate": day.month / 10, "day": day}
    )


def monitor_of(tables, importances, unread=()):
    """Returns the monitor of a model that was trained on these tables, and their encoded rows."""
    schema = infer_schema(tables[0])
    values = [schema.encode(table).values for table in tables]
    read = ~np.isin(schema.feature_names, unread)
    return Monitor(schema, Profile.of(schema, values[-1]), read, lambda: importances), values


def finder(source, importances, unread=(), target=None):
    """Returns a function that finds outages, for a model that was trained on these rows."""
    monitor, values = monitor_of(
        [source] if target is None else [source, target], importances, unread
    )
    in_runs, seasonal = calendar_columns(monitor.schema, values)

    def find(rows, time=None, **options):
        encoded = monitor.schema.encode(rows).values.__getitem__
        return find_outages(
            monitor, rows, encoded, time, in_runs=in_runs, seasonal=seasonal, **options
        )

    return find


@pytest.fixture(scope="module")
def training():
    return daily(900, 0, "2024-01-01").drop(columns="day")


@pytest.fixture(scope="module")
def find(training):
    return finder(training, [0.4, 0.3, 0.2, 0.1])


@pytest.fixture
def later():
    return daily(1500, 1, "2024-04-01")


def spoiled(frame, column, change):
    frame = frame.copy()
    frame.loc[frame.index[-WEEK:], column] = change(frame[column].iloc[-WEEK:])
    return frame.sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    ("column", "change", "kind", "figure"),
    [
        ("a", lambda cells: np.nan, "gaps", "100% of the 70"),
        ("a", lambda cells: -1.0, "stuck", "'-1.0'"),
        ("region", lambda cells: cells.str[0], "new_categories", "'n'"),
        ("price", lambda cells: cells * 100, "units", "larger"),
        ("price", lambda cells: cells / 2.2, "units", "smaller"),
    ],
)
def test_one_broken_week_is_found_in_months_of_rows(find, later, column, change, kind, figure):
    (outage,) = find(spoiled(later, column, change), "day")
    assert (outage.column, outage.kind, outage.since) == (column, kind, "2024-08-22")
    assert outage.reliance == {"a": 0.4, "price": 0.3, "region": 0.2}[column]
    finding = outage.finding
    assert (finding.code, finding.severity) == (f"outage_{kind}", "alert")
    assert finding.columns == (column,) and figure in finding.text and outage.since in finding.text


def test_an_outage_has_the_documented_keys(find, later):
    (outage,) = find(spoiled(later, "a", lambda cells: np.nan), "day")
    assert [*outage.to_dict()] == [
        "column",
        "kind",
        "finding",
        "rows",
        "since",
        "reliance",
        "matters",
    ]


def test_sound_rows_raise_nothing_though_a_monthly_rate_stands_still(training, find):
    schema = infer_schema(training)
    assert calendar_columns(schema, [schema.encode(training).values]) == (("rate",), ("rate",))
    for seed in range(2, 22):
        assert find(daily(200, seed, "2024-04-01"), "day") == ()


@pytest.mark.parametrize(
    "level",
    [
        lambda row: 100 + 60 * (row >= 900),
        lambda row: 100 + 60 * (row >= 400),
        lambda row: 100 + 40 * (row >= 400) + 40 * (row >= 900) + 30 * (row >= 1200),
        lambda row: 100 + row / 25,
    ],
    ids=["between the tables", "within the source", "three steps", "a trend"],
)
def test_a_column_that_drifted_can_still_break(level):
    rng, row = np.random.default_rng(0), np.arange(1900)
    region = np.where(rng.random(1900) < np.where(row < 900, 0.9, 0.2), "north", "south")
    rows = pd.DataFrame({"amount": rng.normal(level(row), 20).round(), "region": region})
    find, new = finder(rows[:900], [0.5, 0.5], target=rows[900:1400]), rows[1400:]
    assert find(new) == ()
    spoilt = {"amount": 150}, {"amount": 2.2 * new["amount"]}, {"region": "west"}
    kinds = [outage.kind for change in spoilt for outage in find(new.assign(**change))]
    assert kinds == ["stuck", "units", "new_categories"]


def test_a_seasonal_column_may_double_but_not_stick():
    row = np.arange(2000)
    heat = 20 + 15 * np.sin(row / 100) + np.random.default_rng(0).normal(size=2000)
    rows = pd.DataFrame({"heat": heat})
    find = finder(rows[:1000], [1.0], target=rows[1000:1200])
    assert find(rows[1350:1450]) == ()
    assert find(rows[:100].assign(heat=12.3))[0].kind == "stuck"


@pytest.mark.parametrize("target_days", [20, 80])
def test_a_monthly_rate_is_known_in_shuffled_tables(training, target_days):
    target = daily(10 * target_days, 1, "2024-04-01").drop(columns="day")
    source, target = (table.sample(frac=1, random_state=0) for table in (training, target))
    assert finder(source, [0.25] * 4, target=target)(daily(200, 2, "2024-07-01")) == ()


def test_outages_are_weighed_anew_for_another_model(training, find, later):
    found = find(later.assign(a=np.nan, price=np.nan))
    (outage,) = weighed(found, monitor_of([training], [0, 0.005, 0.995, 0], ["a"])[0])
    assert (outage.column, outage.finding.severity) == ("price", "note")


def test_an_outage_that_has_ended_is_no_news(find, later):
    later.loc[300:400, "a"] = np.nan
    assert find(later, "day") == ()


def test_a_column_that_the_model_does_not_read_has_no_outage(training, later):
    assert finder(training, [0, 1, 0, 0], unread=["a"])(later.assign(a=np.nan), "day") == ()


def test_rows_without_a_time_are_one_batch_unless_they_are_in_order(find, later):
    later.loc[later.index[-WEEK:], "a"] = np.nan
    assert find(later) == ()
    assert find(later, in_order=True)[0].rows == WEEK
    assert find(later.tail(WEEK))[0].since is None


def test_small_outages_matter_together():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 40))).add_prefix("x")
    find = finder(frame, np.full(40, 1 / 40))
    one, three = (
        find(frame[:100].assign(**dict.fromkeys(frame.columns[:count], np.nan))) for count in (1, 3)
    )
    assert [outage.finding.severity for outage in one] == ["warning"]
    assert [outage.finding.severity for outage in three] == ["alert"] * 3
