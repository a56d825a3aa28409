import numpy as np
import pandas as pd
import pytest

from fewshift.gate.health import check_health
from fewshift.gate.outages import find_outages
from fewshift.tables.names import Roles

from .runs import joined, rows, run, surveyed

WEEK = 70


def daily(count, seed, start):
    """Ten rows a day, with a region, a price, and a rate that changes only from month to month."""
    rng = np.random.default_rng(seed)
    day = pd.Timestamp(start) + pd.to_timedelta(np.arange(count) // 10, "D")
    frame = rows(count, seed, signal=(3.0, 1.0, 0.5))
    return frame.assign(
        day=day,
        b=np.exp(4 + frame["b"] / 3),
        region=rng.choice(["north", "south", "east"], count),
        rate=day.month / 10,
    )


@pytest.fixture(scope="module")
def champion():
    return run(daily(900, 0, "2024-01-01"), roles=Roles(label="y", time="day")).version


@pytest.fixture
def later():
    return daily(1500, 1, "2024-04-01").drop(columns="y")


def spoiled(frame, column, change):
    frame = frame.copy()
    frame.loc[frame.index[-WEEK:], column] = change(frame[column].iloc[-WEEK:])
    return frame.sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    ("column", "change", "kind", "words"),
    [
        ("a", lambda cells: np.nan, "gaps", "is empty in 100% of the 70 newest rows"),
        ("a", lambda cells: -1.0, "stuck", "is stuck at '-1.0'"),
        ("region", lambda cells: cells.str[0], "new_categories", "has unknown categories"),
        ("b", lambda cells: cells * 100, "units", "times larger than usual"),
        ("b", lambda cells: cells / 2.2, "units", "times smaller than usual"),
    ],
)
def test_one_broken_week_is_found_in_months_of_rows(champion, later, column, change, kind, words):
    (outage,) = find_outages(champion, spoiled(later, column, change), "day")
    assert (outage.column, outage.kind, outage.since) == (column, kind, "2024-08-22")
    assert words in outage.alert and "Since 2024-08-22" in outage.alert
    model = champion.model
    assert outage.reliance == model.importances[model.schema.names.index(column)]


def test_sound_rows_raise_nothing_though_a_monthly_rate_stands_still(champion):
    assert champion.claims.in_runs == ("rate",)
    for seed in range(2, 22):
        assert find_outages(champion, daily(200, seed, "2024-04-01"), "day") == ()


def test_an_outage_that_has_ended_is_no_news(champion, later):
    later.loc[300:400, "a"] = np.nan
    assert find_outages(champion, later, "day") == ()


def test_rows_without_a_time_are_one_batch_unless_they_are_in_order(champion, later):
    later.loc[later.index[-WEEK:], "a"] = np.nan
    assert find_outages(champion, later) == ()
    assert find_outages(champion, later, in_order=True)[0].rows == WEEK
    assert find_outages(champion, later.tail(WEEK))[0].since is None


def test_a_monthly_rate_that_has_moved_on_is_no_alarm_when_labels_show_no_drop(champion):
    source = joined(daily(900, 0, "2024-01-01"), daily(200, 3, "2024-04-01"))
    target, roles = daily(200, 4, "2024-12-01").assign(y=None), Roles(label="y", time="day")
    health = check_health(surveyed(source, target, champion, roles, 30_000)[1], champion, None)
    assert health.changed == ("rate",) and not health.degraded


def test_small_outages_matter_together():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2000, 40))).add_prefix("x")
    wide = run(frame.assign(y=np.where(frame.sum(axis=1) > 0, "yes", "no"))).version
    one, three = (
        find_outages(wide, frame[:100].assign(**dict.fromkeys(frame.columns[:count], np.nan)))
        for count in (1, 3)
    )
    assert [outage.matters for outage in one] == [False]
    assert [outage.matters and outage.reliance < 0.05 for outage in three] == [True] * 3
