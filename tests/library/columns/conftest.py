import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame():
    """One column of each kind, with gaps."""
    random = np.random.default_rng(100)
    rows = 120
    frame = pd.DataFrame(
        {
            "Größe (µm)": random.normal(size=rows).round(6),
            "count": random.integers(0, 9, rows).astype(float),
            "smoker": random.random(rows) > 0.5,
            "site": random.choice(["north", "south", "東京"], rows),
            "seen": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(0, 300, rows), "D"),
            "epoch": 1_700_000_000 + random.integers(0, 5_000, rows),
            "label": random.choice(["a", "b"], rows),
        }
    )
    frame.loc[[3, 8], ["count", "site", "seen"]] = None
    return frame
