"""An embedded store that an older MLflow wrote."""

import logging
import shutil
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy
from alembic import command
from mlflow.store.db.utils import _get_alembic_config
from mlflow.store.tracking.dbmodels.initial_models import Base

from fewshift.errors import FewshiftError
from fewshift.registry.state import read_model_state, resolve
from fewshift.registry.store import _revisions, open_store
from fewshift.registry.versions import load_version

pytestmark = pytest.mark.slow

STEPS_BACK = 12


def query(database, sql):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(sql).fetchall()


@pytest.fixture(scope="module")
def older(tmp_path_factory, empty_store, add_version):
    """A workspace with a champion, whose tables MLflow's own migrations built up to an old revision."""
    root = shutil.copytree(empty_store, tmp_path_factory.mktemp("older") / "workspace")
    add_version(open_store(root))
    database, old = root / "mlruns" / "mlflow.db", root / "old.db"
    engine = sqlalchemy.create_engine(f"sqlite:///{old}")
    Base.metadata.create_all(engine)
    command.upgrade(_get_alembic_config(str(engine.url)), _revisions()[STEPS_BACK])
    engine.dispose()
    with closing(sqlite3.connect(old)) as connection, connection:
        connection.execute("ATTACH ? AS new", [str(database)])

        def columns(schema, table):
            return {row[1] for row in connection.execute(f"PRAGMA {schema}.table_info({table})")}

        for (table,) in query(old, "SELECT name FROM sqlite_master WHERE type = 'table'"):
            both = ", ".join(f'"{c}"' for c in columns("main", table) & columns("new", table))
            if both and table != "alembic_version":
                connection.execute(
                    f"INSERT OR IGNORE INTO main.{table} ({both}) SELECT {both} FROM new.{table}"
                )
    old.replace(database)
    return root


@pytest.fixture
def database(older, tmp_path):
    return shutil.copytree(older, tmp_path / "100% old") / "mlruns" / "mlflow.db"


def test_it_is_backed_up_and_migrated_once(database, add_version):
    rows = query(database, "SELECT * FROM model_versions")
    handlers = list(logging.getLogger().handlers)
    store = open_store(database.parents[1])
    open_store(database.parents[1])

    (backup,) = (database.parent / "backups").iterdir()
    assert query(backup, "SELECT * FROM alembic_version") == [(_revisions()[STEPS_BACK],)]
    assert query(backup, "SELECT * FROM model_versions") == rows
    assert logging.getLogger().handlers == handlers
    load_version(store, "m", resolve(store, "m", "champion"))
    assert add_version(store) == 2
    assert len(read_model_state(store, "m").history) == 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("UPDATE alembic_version SET version_num = 'from-later'", "newer MLflow"),
        (f"UPDATE alembic_version SET version_num = '{_revisions()[-1]}'", "left as it is"),
        ("DROP TABLE alembic_version", "cannot be read as an MLflow store"),
    ],
    ids=["newer", "failing", "foreign"],
)
def test_a_store_that_cannot_be_migrated_is_left_alone(database, damage, message):
    query(database, damage)
    before = database.read_bytes()
    with pytest.raises(FewshiftError, match=message):
        open_store(database.parents[1])
    assert database.read_bytes() == before
    assert not list(database.parent.glob("backups/*"))
