import socket
import traceback

import pandas as pd
import pytest
import sqlalchemy
from pandas.testing import assert_frame_equal

from fewshift.errors import InputError, UnavailableError
from fewshift.tables.names import Roles
from fewshift.tables.options import SqlQuery
from fewshift.tables.read import read_bytes, read_table

ROLES = Roles(label="y", id="id")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path, monkeypatch):
    local = request.param == "sqlite"
    url = f"sqlite:///{tmp_path}/t.db" if local else request.getfixturevalue("postgres_url")
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        for statement in (
            "drop table if exists scans",
            "create table scans (id text, a numeric, n integer, day date, y text)",
            "insert into scans values ('007', 1.234, 1, '2024-01-02', 'None')",
            "insert into scans values ('008', 2.5, null, null, 'a:b')",
        ):
            connection.exec_driver_sql(statement)
    monkeypatch.setenv("DB", url)


def refusal(query="select 1"):
    with pytest.raises(InputError) as caught:
        read_table(SqlQuery("DB", query))
    assert caught.value.__context__ is None
    return caught.value, "".join(traceback.format_exception(caught.value))


@pytest.mark.usefixtures("database")
def test_a_query_equals_its_csv_twin(batches):
    query = SqlQuery("DB", "select * from scans where id like '00%' and y <> ':x' order by id;")
    twin = read_bytes("id,a,n,day,y\n007,1.234,1,2024-01-02,None\n008,2.5,,,a:b\n", roles=ROLES)
    table = read_table(query, roles=ROLES)
    assert_frame_equal(table.frame, twin.frame)
    assert_frame_equal(pd.concat(batches(query, roles=ROLES)), twin.frame)
    assert (table.digest, table.locate(1)) == (twin.digest, "row 2 of the query on $DB")
    assert read_table(SqlQuery("DB", "select * from scans where 1 = 0")).frame.shape == (0, 5)


@pytest.mark.usefixtures("database")
def test_a_faulty_query_is_explained_and_none_writes():
    error, _ = refusal("select * from scnas")
    assert "scnas" in str(error)
    assert not isinstance(error, UnavailableError)
    refusal("delete from scans returning id")
    assert len(read_table(SqlQuery("DB", "select * from scans")).frame) == 2


def test_a_refused_login_shows_nothing_of_the_url(postgres_url, monkeypatch):
    url = sqlalchemy.make_url(postgres_url).set(password="wrong-password")
    monkeypatch.setenv("DB", url.render_as_string(hide_password=False))
    error, shown = refusal()
    assert "refused the login" in str(error)
    assert not any(str(part) in shown for part in (url.password, url.username, url.host, url.port))


def test_a_database_that_is_down_may_be_tried_again(monkeypatch):
    pytest.importorskip("psycopg")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("DB", f"postgres://me:s3cret@127.0.0.1:{closed.getsockname()[1]}/db")
        error, shown = refusal()
    assert isinstance(error, UnavailableError)
    assert "s3cret" not in shown


@pytest.mark.parametrize("url", ["", "s3cret", "nosuch://me:s3cret@/db", "sqlite:///{}/s3cret.db"])
def test_an_unusable_url_is_not_repeated(monkeypatch, tmp_path, url):
    monkeypatch.setenv("DB", url.format(tmp_path))
    assert "s3cret" not in refusal()[1]
    assert not list(tmp_path.iterdir())


def test_a_url_in_the_wrong_place_is_not_repeated():
    for call in (lambda url: SqlQuery(url, "select 1"), read_table):
        with pytest.raises(InputError, match="url_env") as caught:
            call("postgresql://me:s3cret@/db")
        assert "s3cret" not in str(caught.value)


@pytest.mark.usefixtures("database")
def test_a_missing_column_is_not_tried_again_whatever_its_name():
    error, _ = refusal("select closed_at, timeout, locked from scans")
    assert "closed_at" in str(error)
    assert not isinstance(error, UnavailableError)


def test_a_lost_connection_may_be_tried_again(postgres_url, monkeypatch):
    monkeypatch.setenv("DB", postgres_url)
    assert isinstance(refusal("select pg_terminate_backend(pg_backend_pid())")[0], UnavailableError)


def test_infinite_dates_are_gaps(postgres_url, monkeypatch):
    monkeypatch.setenv("DB", postgres_url)
    query = (
        "select v::date as a, v::timestamp as b, v::timestamp at time zone 'UTC' as c "
        "from (values ('infinity'), ('2024-01-02'), ('-infinity')) as t(v)"
    )
    table = read_table(SqlQuery("DB", query))
    for _, column in table.frame.items():
        assert column.tolist() == [pd.NaT, pd.Timestamp("2024-01-02"), pd.NaT]
    assert table.notes[0].code == "infinite_dates"


@pytest.mark.parametrize("driver", ["psycopg", "pg8000"])
def test_a_timeout_may_be_tried_again_with_any_driver(postgres_url, monkeypatch, driver):
    pytest.importorskip(driver)
    monkeypatch.setenv("DB", postgres_url.replace("+psycopg", f"+{driver}"))
    assert read_table(SqlQuery("DB", "select 7 as a")).frame.a.tolist() == [7]
    cancelled = refusal("select pg_cancel_backend(pg_backend_pid()), pg_sleep(5)")[0]
    assert isinstance(cancelled, UnavailableError)
    mistaken = refusal("select timeout from nowhere")[0]
    assert not isinstance(mistaken, UnavailableError)
    assert str(mistaken).endswith('relation "nowhere" does not exist')


def test_a_dialect_that_is_not_installed_is_no_malformed_url(monkeypatch):
    monkeypatch.setenv("DB", "nosuch://me:s3cret@/db")
    assert "no dialect" in str(refusal()[0])
