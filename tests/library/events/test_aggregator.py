import pickle
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from fewshift import EventAggregator
from fewshift.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")


def added(aggregator, rows):
    return aggregator.transform(rows)[list(aggregator.descriptions_)]


def counts(events, rows, **arguments):
    """Each row's count in the longest window."""
    found = EventAggregator(events, "k", "t", **arguments).fit_transform(rows)
    return found.filter(regex=r"^k\.count_").iloc[:, -1].tolist()


def by_definition(name, own, end):
    """Work out a feature from its name and one key's events. None if that is not defined."""
    parts = re.fullmatch(r"customer\.(?:(.+)\.)?(count|mean|sum|max|share)_(\d+)([smhd])", name)
    if parts is None:
        return None
    subject, statistic, length, unit = parts.groups()
    own = own[
        (own["at"] < end)
        & (own["at"] >= end - pd.Timedelta(int(length), unit.upper() if unit == "d" else unit))
    ]
    if subject is None:
        return len(own)
    column, _, level = subject.partition("=")
    values = (own[column] == level if level else own[column]).astype(float)
    found = values.agg({"count": "sum", "share": "mean"}.get(statistic, statistic))
    return None if np.isnan(found) else found


@pytest.mark.parametrize(("span", "lag"), [("300D", "2D"), ("10h", "0s")])
def test_features_are_what_their_names_say_at_any_pace(shop, span, lag):
    rows, orders = shop(span=span)
    aggregator = EventAggregator(orders, "customer", "at", lag=pd.Timedelta(lag)).fit(rows)
    found, checked = added(aggregator, rows), set()
    for at in (*range(6), *range(6, len(rows), 60)):
        own, end = orders[orders.customer == rows.customer[at]], rows["at"][at] - pd.Timedelta(lag)
        for name in found:
            if (expected := by_definition(name, own, end)) is not None:
                assert found[name][at] == pytest.approx(expected, rel=1e-6), name
                checked.add(re.sub(r"=\w+|_.*", "", name))
        if len(earlier := own[own["at"] < end].sort_values("at").dropna().tail(1)) and (
            earlier["at"].iloc[0] == own["at"][own["at"] < end].max()
        ):
            assert found["customer.value.last"][at] == pytest.approx(earlier.value.iloc[0])
    assert {"customer.count", "customer.value.mean", "customer.value.max"} <= checked
    assert {"customer.gift.mean", "customer.channel.share"} <= checked
    units = {name[-1] for name in found if ".count_" in name}
    assert units <= ({"d", "h"} if span == "300D" else {"s", "m", "h"})
    assert found.notna().all(axis=None) and found.shape[1] <= 64


@pytest.mark.parametrize("seed", range(4))
def test_no_later_event_and_no_other_row_changes_a_bit(shop, seed):
    random = np.random.default_rng(seed)
    rows, orders = shop(seed, span=["300D", "2h"][seed % 2])
    orders["value"] *= 10.0 ** random.integers(-6, 12, len(orders))
    lag = (rows["at"].max() - rows["at"].min()) * random.choice([0, 0.02])
    train = rows[:300]
    fitted = EventAggregator(orders, "customer", "at", lag=lag).fit(train)
    expected = added(fitted, rows)

    def futures(moment):
        later = orders["at"] >= moment - lag
        scrambled = orders.copy()
        for column in scrambled.columns:
            scrambled.loc[later, column] = random.permutation(orders[column][later].to_numpy())
        return orders[~later], scrambled

    for events in futures(train["at"].max()):
        assert clone(fitted).set_params(events=events).fit(train)._stored == fitted._stored
    for at in random.choice(len(rows), 4):
        for events in futures(rows["at"][at]):
            alone = added(fitted.set_params(events=events), rows.iloc[[at]])
            pd.testing.assert_frame_equal(alone, expected.iloc[[at]], check_exact=True)


def test_nothing_grows_with_the_calendar(shop):
    rows, orders = shop(span="900D", rows=1500, events=12_000)
    orders["invoice"] = orders["at"].rank()
    rows["at"] = rows["at"].min() - pd.Timedelta("270D") + (rows["at"] - rows["at"].min()) / 0.7
    aggregator = EventAggregator(orders, "customer", "at").fit(rows[:400])
    early, late = added(aggregator, rows[100:400]), added(aggregator, rows[1100:])
    assert not early.filter(like="invoice").size
    assert ((late.mean() - early.mean()) / early.std()).max() < 0.4


def test_events_of_one_moment_count_alike_in_any_order(shop):
    rows, orders = shop()
    orders["at"] = orders["at"].dt.floor("7D")
    fitted = EventAggregator(orders, "customer", "at").fit(rows)
    expected = added(fitted, rows)
    assert added(fitted.set_params(events=orders[::-1]), rows).equals(expected)


@pytest.mark.parametrize("zone", [None, "America/Los_Angeles", "Asia/Tokyo"])
@pytest.mark.parametrize("zoned_events", [False, True])
def test_an_event_dated_by_its_day_is_seen_once_that_day_is_over(zone, zoned_events):
    days = pd.to_datetime(["2023-01-01", "2024-01-05"]).tz_localize(zone if zoned_events else None)
    events = pd.DataFrame({"k": [2, 1], "t": days})
    moments = pd.to_datetime(["2024-01-05 00:00", "2024-01-05 23:30", "2024-01-06 01:00"])
    assert counts(events, pd.DataFrame({"k": 1, "t": moments.tz_localize(zone)})) == [0, 0, 1]


def test_a_reading_at_midnight_among_hourly_ones_is_seen_at_once():
    events = pd.DataFrame({"k": 1, "t": pd.date_range("2024-01-01", "2024-01-09", freq="h")})
    rows = pd.DataFrame({"k": 1, "t": pd.to_datetime(["2024-01-08 00:30", "2024-01-08 05:15"])})
    found = EventAggregator(events, "k", "t").fit_transform(rows).filter(like="since_last")
    assert (found.iloc[0] / found.iloc[1]).item() == pytest.approx(2)


UUID = "0a1b2c3d-0000-4000-8000-00000000000f"


@pytest.mark.parametrize(
    ("in_events", "in_rows", "expected"),
    [
        ([7, 7, 8], ["007", "8.0", "9"], [2, 1, 0]),
        ([7.0, 7.0, np.nan], [7, 8, None], [2, 0, 0]),
        (["007", "007", "7"], ["007", "7", "07"], [2, 1, 0]),
        (["ab", "ab", "AB"], ["ab", "AB", "Ab"], [2, 1, 0]),
        (["ab", "ab", "c"], ["AB", " C", "d"], [2, 1, 0]),
        ([UUID, UUID, "x"], [UUID.upper(), "x", "y"], [2, 1, 0]),
        ([2**62, 2**62, 2**62 + 1], [str(2**62), str(2**62 + 1), "1"], [2, 1, 0]),
    ],
)
def test_keys_match_as_ids_do_and_times_may_be_numbers(in_events, in_rows, expected):
    events = pd.DataFrame({"k": in_events, "t": [1, 1, 1]})
    rows = pd.DataFrame({"k": in_rows, "t": 5})
    assert counts(events, rows) == expected
    fitted = EventAggregator(events, "k", "t").fit(rows)
    alone = pd.concat(fitted.transform(rows[at : at + 1]) for at in range(3))
    assert alone.equals(fitted.transform(rows))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r, e: (r.drop(columns="customer"), e), "no column 'customer' in X"),
        (
            lambda r, e: (r, e.drop(columns="at")),
            "events 'customer' cannot be used.*no column 'at'",
        ),
        (
            lambda r, e: (r, e.assign(customer=e.customer + 500)),
            "No 'customer' of the rows matches",
        ),
        (lambda r, e: (r, e.assign(at=1)), "both as dates, or both as numbers"),
        (lambda r, e: (r, e[:0]), "no event"),
        (lambda r, e: (r.to_numpy(), e), "must be a data frame"),
    ],
)
def test_bad_input_is_named(shop, change, message):
    rows, events = change(*shop())
    with pytest.raises(InputError, match=message):
        EventAggregator(events, "customer", "at").fit(rows)


def test_two_of_one_key_chain_and_survive_a_pickle(shop):
    rows, orders = shop()
    rows = rows.rename(columns={"at": "day"}).set_axis(range(400, 0, -1))
    first = EventAggregator(orders, "customer", "at", "day", lag="1d")
    second = clone(first).set_params(lag=None).fit(once := first.fit_transform(rows))
    twice = pickle.loads(pickle.dumps(second)).transform(once)
    assert twice.columns.is_unique and twice.index.equals(rows.index)
    assert list(twice) == list(second.get_feature_names_out())
    assert twice[list(rows)].equals(rows)
