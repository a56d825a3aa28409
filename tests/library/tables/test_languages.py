"""Amounts, dates, encodings and spellings from around the world."""

import datetime

import numpy as np
import pandas as pd
import pytest
from babel import Locale
from babel.dates import format_date
from babel.numbers import format_currency, get_territory_currencies
from numpy.testing import assert_allclose

from fewshift.tables import files
from fewshift.tables.inference import infer_schema
from fewshift.tables.labels import encode_labels, match_labels
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import read_bytes

RANDOM = np.random.default_rng(100)
AMOUNTS = np.append(RANDOM.integers(100, 3_000_000, 30) / 100, -1234.5)
DAYS = [datetime.date(2023, 1, 13) + datetime.timedelta(int(n)) for n in np.arange(25) * 29]


def learned(cells):
    """A column's kind when it comes in a file, and its values when each row then comes alone."""
    frame = pd.DataFrame({"x": cells, "other": np.arange(len(cells)) % 7})
    schema = infer_schema(read_bytes(frame.to_csv(index=False)).frame)
    column = schema.columns[0]
    assert column.name == "x", cells[:3]
    values = column.parse(frame.x)[0]
    alone = read_bytes(frame[-3:-2].to_csv(index=False), schema=schema).frame
    assert column.parse(alone.x)[0] == values[-3]
    return column.kind, values


@pytest.mark.parametrize(
    "name", ["pt_BR", "ru_RU", "pl_PL", "de_CH", "id_ID", "en_ZA", "ja_JP", "he_IL", "es_PE"]
)
def test_amounts_in_a_countrys_own_currency(name):
    currency = get_territory_currencies(Locale.parse(name).territory)[0]
    cells = [format_currency(n, currency, locale=name, currency_digits=False) for n in AMOUNTS]
    kind, values = learned(cells)
    assert kind == "number"
    assert_allclose(values, AMOUNTS)


@pytest.mark.parametrize(
    "name",
    ["pt_BR", "ru_RU", "de_DE", "fr_FR", "hu_HU", "hr_HR", "ja_JP", "ko_KR", "zh_CN", "vi_VN"],
)
def test_dates_in_a_countrys_own_words(name):
    for length in ("medium", "full"):
        kind, seconds = learned([format_date(day, length, name) for day in DAYS])
        assert kind == "date"
        assert pd.to_datetime(seconds, unit="s").date.tolist() == DAYS


@pytest.mark.parametrize(
    "spelling",
    [
        "2024年08月{}日 14時05分",
        "2024년 8월 {}일 오후 2:05",
        "{} août 2024 à 14:05",
        "{}-Ago-24 14:05",
        "Samstag, {}. Aug. 2024 um 14:05",
    ],
)
def test_local_dates_keep_their_time_of_day(spelling):
    seconds = learned([spelling.format(day) for day in range(10, 20)])[1]
    assert pd.Timestamp(seconds[0], unit="s") == pd.Timestamp("2024-08-10 14:05")


@pytest.mark.parametrize(
    "spelling", ["Room {}", "R10.{}", "{} Mai Street 2000", "{} listopada 2024"]
)
def test_what_only_looks_like_an_amount_or_one_date_is_a_category(spelling):
    """The last is November in Polish and October in Croatian."""
    assert learned([spelling.format(1 + n % 28) for n in range(200)])[0] == "category"


@pytest.mark.usefixtures("small_blocks")
def test_digits_with_leading_zeros_are_codes_however_late_the_first_zero_comes():
    assert learned(["14699", "98101"] * 150 + ["02139"] * 5)[0] == "category"
    assert learned([f"{n % 12 + 1:02}" for n in range(100)])[0] == "number"
    assert learned([f"{n % 90 * 7:06}" for n in range(900)])[0] == "number"


def test_another_width_and_invisible_marks_make_no_other_class_or_level():
    spellings = ["leave", "ｌｅａｖｅ", "leave\u200b", "leave", "ｶﾞｽ", "ガス", "m²", "m2"]
    labels = encode_labels(spellings)
    assert len(labels.classes) == 4
    assert (labels.classes[0], labels.notes[0].code) == ("leave", "labels_merged")
    assert match_labels(["ＬＥＡＶＥ", "１"], ["leave", 1]).tolist() == [0, 1]
    assert match_labels(spellings[:2], spellings[:2]).tolist() == [0, 1]
    assert len(set(learned(spellings * 5)[1])) == 4


def saved(words, encoding):
    rows = [f"{n / 8};{word}\n" for n, word in enumerate(words.split() * 9)]
    return ("a;place\n" + "".join(rows)).encode(encoding)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "Новгород Самара Тверь Иркутск"),
        ("cp1253", "Αθήνα Πάτρα Ηράκλειο Λάρισα"),
        ("cp1256", "القاهرة بيروت دمشق الرياض"),
        ("cp1250", "Plzeň Příbram Děčín Třebíč Šťáhlavy Přerov Kroměříž Žďár Havířov"),
        ("cp1250", "Győr Pécs Hódmezővásárhely Gödöllő"),
        ("cp1250", "Łódź Gdańsk Wrocław Częstochowa"),
        ("cp1254", "İzmir Eskişehir Muğla Şanlıurfa"),
        ("cp932", "さいたま市 横浜市 名古屋市 京都市"),
        ("cp949", "인천광역시 광주광역시 수원시"),
        ("gbk", "深圳市 成都市 杭州市 武汉市"),
        ("cp950", "臺北市 高雄市 新竹縣 花蓮縣"),
        *(
            ("cp1252", words)
            for words in ("£5 £12.50", "°C m²", "Þórshöfn Ísafjörður", "Besançon Nîmes Sète")
        ),
    ],
)
def test_a_legacy_encoding_is_found_and_western_text_stays_western(encoding, words):
    table = read_bytes(saved(words, encoding))
    assert table.digest == read_bytes(saved(words, "utf-8")).digest
    options = ReadOptions(encoding=files.guessed_encoding(table.notes))
    again = read_bytes(saved(words, encoding), options)
    assert (again.digest, again.notes) == (table.digest, ())


@pytest.mark.parametrize("trained_as", ["cp1251", "cp1252"])
def test_a_model_reads_an_encoding_as_it_was_trained_to(trained_as):
    data = saved("да Новгород Самара Иркутск", "cp1251")
    frame = read_bytes(data, ReadOptions(encoding=trained_as)).frame
    schema = infer_schema(frame, Roles())
    for rows in (data, saved("да", "cp1251")):
        assert read_bytes(rows, schema=schema).frame.place[0] == frame.place[0]


@pytest.mark.parametrize("piece", range(40, 44))
def test_a_character_that_straddles_the_sample_does_not_make_a_code_page(monkeypatch, piece):
    monkeypatch.setattr(files, "_PIECE", piece)
    table = read_bytes(("a,place\r" + "1,東京都\r" * 9).encode())
    assert (set(table.frame.place), table.notes) == ({"東京都"}, ())
