import numpy as np
import pandas as pd
import pytest

START = pd.Timestamp("2024-01-01")


@pytest.fixture(scope="session")
def shop():
    """Makes rows and their customers' orders. The label follows the recent orders' values."""

    def make(seed=0, span="300D", rows=400, events=3000, customers=40):
        random, span = np.random.default_rng(seed), pd.Timedelta(span)

        def times(count, start=0.0):
            return START + pd.Series(random.uniform(start, 1, count)) * span

        who, wealth = random.integers(customers, size=events), random.normal(size=customers + 5)
        orders = pd.DataFrame(
            {
                "customer": who,
                "at": pd.Series(times(events)).dt.floor("s"),
                "value": (50 + 10 * wealth[who] + random.normal(size=events) * 5).round(2),
                "gift": random.random(events) < 0.3,
                "channel": random.choice(["web", "shop", "phone"], events, p=[0.6, 0.3, 0.1]),
            }
        )
        orders.loc[random.random(events) < 0.1, "value"] = np.nan
        who = random.integers(customers + 5, size=rows)
        cases = pd.DataFrame(
            {
                "customer": who,
                "at": pd.Series(np.sort(times(rows, 0.3))).dt.floor("s"),
                "noise": random.normal(size=rows),
                "label": (wealth[who] + 0.3 * random.normal(size=rows) > 0).astype(int),
            }
        )
        # Some events fall on their row's very moment.
        orders.loc[:19, ["customer", "at"]] = cases[["customer", "at"]][:20]
        return cases, orders

    return make
