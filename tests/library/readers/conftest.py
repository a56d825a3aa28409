import pytest

from fewshift.tables import files as _bytes
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import read_table


@pytest.fixture
def read(tmp_path):
    """Save text or bytes as a file and read it, with the label y and the id id."""

    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, ReadOptions(**options), Roles(label="y", id="id"))

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a small file crosses many block boundaries."""
    monkeypatch.setattr(_bytes, "BLOCK", 300)
