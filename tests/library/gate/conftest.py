import pytest

from .runs import joined, rows, run


@pytest.fixture(scope="package")
def after_new_units():
    """150 recent rows in the old units have joined the source, and the target is in the new."""
    source = rows(200, 0)
    held = run(source, rows(150, 1), run(source).version, day=1).version
    target = joined(rows(40, 2, units=True), rows(160, 3, units=True, labelled=False))
    return run(joined(source, rows(150, 1)), target, held, adapted=True, day=2)
