import numpy as np
import pandas as pd
import pytest

from fewshift.tables import files
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import read_table, stream_tables


@pytest.fixture
def read(tmp_path):
    """Save text or bytes as a file and read it, with the label y and the id id."""

    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, ReadOptions(**options), Roles(label="y", id="id"))

    return read


@pytest.fixture(scope="session")
def batches():
    """Read a location as a stream, and return the frames that have rows."""

    def batches(location, *arguments, **more):
        return [t.frame for t in stream_tables(location, *arguments, **more) if len(t.frame)]

    return batches


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a small file crosses many block boundaries."""
    monkeypatch.setattr(files, "BLOCK", 300)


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
