import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from fewshift.errors import InputError
from fewshift.tables.cells import CellError
from fewshift.tables.inference import infer_schema
from fewshift.tables.names import Roles
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import read_bytes, stream_tables

LONG = "a,b,y\n" + "".join(f"{row}.5,{row},k\n" for row in range(1000))


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\na;b;y\n1,5;2;u\n3,5;4;v\n",
        "Report, for the board, in May\n\na,b,y\n1.5,2,u\n3.5,4,v\n",
        "Label:,y,\nSize:,2,\na,b,y\n1.5,2,u\n3.5,4,v\n",
        "# a,b,y\n1.5,2,u\n3.5,4,v\n\x1a",
        "# made by a script, today\na,b,y\n1.5,2,u\n3.5,4,v",
        'a, b, y\n1.5, "2", "u"\n3.5, ="4", "v"\n',
        "a,b,y\n1.5,2,u,\n3.5,4,v,,\n",
        "a,b,y,\n1.5,2,u\n3.5,4,v\n",
        "a,b,y\n1.5,2,u\na,b,y\n3.5,4,v\n",
        "Unnamed: 0,a,,b,y\n0,1.5,,2,u\n5,3.5,,4,v\n",
        "  a  b y\n1.5  2 u\n3.5  4 v\n",
        "a,b,y\r\r\n1.5,2,u\r\r\n3.5,4,v\r\r\n",
    ],
)
def test_a_file_equals_its_clean_twin(read, text):
    clean, table = read("a,b,y\n1.5,2,u\n3.5,4,v\n"), read(text)
    assert_frame_equal(table.frame, clean.frame)
    assert table.digest == clean.digest != read("a,b,y\n1.5,2,u\n3.5,4,w\n").digest


@pytest.mark.parametrize(
    ("text", "key", "value", "first"),
    [
        ("a;y\n1.234;u\n2.345;v\n", "decimal", ",", 1234),
        ("a;y\n1,234;u\n2,345;v\n", "decimal", ",", 1.234),
        ("a\ty\n1,234\tu\n2,345\tv\n", "thousands", ",", 1234),
        ("a,y\n01/02/2024,u\n", "date_order", "mdy", pd.Timestamp("2024-01-02")),
        ("0.3,0.1,u\n0.5,0.2,v\n", "header", 0, 0.3),
    ],
)
def test_an_ambiguous_file_names_the_key_that_settles_it(read, text, key, value, first):
    with pytest.raises(InputError, match=rf"(?i)line \d.*`{key.replace('thousands', 'decimal')}"):
        read(text)
    assert read(text, **{key: value}).frame.iloc[0, 0] == first


def test_text_that_is_not_utf_8_gets_a_note_with_the_key_that_settles_it(read):
    text = "a,y\nда,u\n".encode("cp1251")
    (note,) = read(text).notes
    assert (note.code, note.file) == ("encoding_guessed", read(text).origin)
    assert "cp1251" in note.text
    assert read(text, encoding="windows-1252").frame.iloc[0, 0] == "äà"


def test_other_columns_settle_an_ambiguous_one(read):
    frame = read("a;b;c;d\n1.234;0,5;01/02/2024;13/02/2024\n").frame
    assert frame.loc[0, ["a", "c"]].tolist() == [1234, pd.Timestamp("2024-02-01")]


def test_a_model_takes_the_text_that_it_was_trained_on(read, tmp_path):
    frame = read('a,d\n"1,234",13/02/2024\n"52,000",01/02/2024\n').frame
    schema = infer_schema(frame)
    plain = pd.read_csv(tmp_path / "t.csv")[1:]
    assert_array_equal(schema.encode(plain).values, schema.encode(frame).values[1:])
    request = read_bytes("a,d\n52000,01/02/2024\n", schema=schema)
    assert_array_equal(schema.encode(request.frame).values, schema.encode(plain).values)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LONG + "7.5,7", "Line 1,002 .* has 2 cells"),
        (LONG.replace("500.5,", "500,5,"), "Line 502 .* has 4 cells"),
        ("Title\n\n" + LONG.replace("500.5,", "\n"), "Line 505 .* has 2 cells"),
        (LONG + '7.5,7,"cut of', "Line 1,002 .* quote"),
        (LONG.replace(",500,k", ',500,"k').replace(",501,k", ',501,"k'), "Line 502 .* quote"),
        (LONG + "\0" * 50, "Line 1,002 .* zero byte"),
        (gzip.compress(LONG.encode())[:-900], r"t\.csv is cut off"),
        (LONG.encode("utf-16")[:-1], "Line 1,001 .* cut off"),
        (LONG.encode() + b"1,1,\x81\n", "Line 1,002 .* UTF-8"),
        ("a,y,y\n1,u,v\n", "more than one column named 'y', and they differ"),
        ("\n\n", "is empty"),
        ("% Plants, 2020\n" * 300 + "\n@RELATION plants\n@data\n1,2\n", "an ARFF file"),
        (b"SQLite format 3\0\x10", "a database"),
        (gzip.compress(b"X\n\0\0\0\3"), "an R data file"),
        (LONG.replace(",", "\t") + '7.5\t7\t"cut of', "Line 1,002 .* quote"),
        ("y,b (c,d),a\n" + "u,1,2\n" * 20, "Line 2 .* has 3 cells"),
        ("<html><body>Sign in</body></html>", "web page"),
    ],
    ids=range(17),
)
def test_a_broken_file_is_refused_with_its_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.usefixtures("small_blocks")
def test_rows_know_their_lines(read):
    table = read("Title\n\na,y\n" + '1,"two\nlines"\n\n' * 200 + "oops,u\n")
    assert table.frame.y[:200].eq("two\nlines").all()
    assert table.locate(1).startswith("line 7 of ")
    with pytest.raises(CellError, match=r"'oops' in line 604 of .*t\.csv") as caught:
        infer_schema(table.frame, Roles(label="y"), locate=table.locate)
    assert pickle.loads(pickle.dumps(caught.value)).file == table.origin


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("delimiter", [",", ";"])
def test_what_comes_late_in_a_file_is_read_alike_whole_and_streamed(
    batches, read, tmp_path, delimiter
):
    frame = pd.DataFrame({"n": np.arange(900.0), "f": np.arange(900) / 8, "late": np.nan})
    frame.loc[700, "n"], frame.loc[800:, "late"], frame.loc[600, "f"] = 0.25, 1.5, np.nan
    text = frame.to_csv(index=False, sep=delimiter, float_format="%g", na_rep=" missing")
    table = read(text.replace(".", ",") if delimiter == ";" else text)
    assert_frame_equal(table.frame, frame)
    frames = batches(tmp_path / "t.csv", schema=infer_schema(frame.fillna(0)))
    assert len(frames) > 2
    assert_frame_equal(pd.concat(frames, ignore_index=True), frame)


def test_a_stream_names_the_line_of_a_stray_word_in_a_needed_column(read, tmp_path):
    schema = infer_schema(read(LONG).frame, Roles(label="y"))
    read(LONG.replace("500.5", "x"))
    (table,) = stream_tables(tmp_path / "t.csv", schema=schema)
    with pytest.raises(InputError, match="'x' in line 502 of"):
        schema.encode(table.frame, locate=table.locate)
    ((column, _, wrong),) = schema.faulty_cells(table.frame)
    assert (column.name, np.flatnonzero(wrong).tolist()) == ("a", [500])
    assert not list(schema.faulty_cells(table.frame, needed=["b"]))


def test_ids_and_labels_keep_their_text(read):
    frame = read("id,a,y\n007,None,None\n1e5,1,NA\nNA,2,01\n9,3,\n").frame
    assert frame.id.tolist() == ["007", "1e5", "NA", "9"]
    assert frame.y[:3].tolist() == ["None", "NA", "01"]
    assert frame.isna().sum().tolist() == [0, 1, 1]
    assert read("a,y\n1,-1\n2,\n").frame.y.astype(str)[0] == "-1"


def test_the_jobs_own_missing_values(read):
    frame = read("a,b,y\n-999.0,unk,unk\n1.5,2,u\n", missing=(-999, "unk")).frame
    assert frame.isna().to_numpy().tolist() == [[True] * 3, [False] * 3]


def test_data_that_holds_the_labels_name_is_not_a_header(read):
    assert read("a,b\nn,y\ny,n\nn,y\n").frame.shape == (3, 2)
    assert read("row,note\nr0,\nr1,y\nr2,a\n").frame.shape == (3, 2)


def test_totals_are_skipped_only_if_they_add_up(read):
    rows = "kind,a\npart,1\npart,2\npart,4\n"
    assert len(read(rows + "total,5\n").frame) == 4
    table = read(rows + "Total,7\n")
    assert len(table.frame) == 3
    assert table.notes[0].code == "totals_skipped"
    assert "line 5" in table.notes[0].text


def test_edge_shapes(read):
    assert read("a,b,y\n").frame.shape == (0, 3)
    assert read("a b\n1\n\n2\n").frame.to_dict("list") == {"a b": [1, 2]}
    assert list(read('"a","y"\n"1",5,"u"\n"2",6,"v"\n"3",7,"u"\n').frame.a) == [5, 6, 7]
    assert list(read("0,1,2\n5,3,1\n").frame.columns) == ["0", "1", "2"]


@pytest.mark.parametrize(
    "option", [{"decimal": ";"}, {"encoding": "klingon"}, {"delimiter": "::"}, {"header": -1}]
)
def test_a_wrong_option_is_named(option):
    with pytest.raises(InputError, match=f"read.{next(iter(option))}"):
        ReadOptions(**option)


def test_the_jobs_keys_do_not_garble_a_file_that_is_plainly_written_otherwise(read):
    table = read("a,b,y\n1.234,0.5,Привет\n2.345,1.5,u\n", decimal=",", encoding="windows-1251")
    assert table.frame.iloc[0].tolist() == [1.234, 0.5, "Привет"]
    assert table.notes[0].code == "decimal_overruled"


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("30,red,tall,bad\n23,red,short,ok\n37,blue,tall,bad\n", (3, 4)),
        ("30,y,30,bad\n23,n,23,ok\n37,y,37,bad\n", (3, 4)),
        ("n,y,n,ok\ny,y,n,bad\nn,n,y,ok\n", (3, 4)),
        ("AB_0   -0.07  0.19  ok\nAB_1    1.48 -0.57  bad\nAB_2    1.68 -0.52  ok\n", (3, 4)),
        ("8 ? ? 8 0\n8 ? 8 ? 1\n1 3 ? ? 0\n", (3, 5)),
    ],
)
def test_a_first_row_that_is_like_the_others_is_no_header(read, text, shape):
    with pytest.raises(InputError, match=r"seems to have no header.*header: 0"):
        read(text)
    assert read(text, header=0).frame.shape == shape


@pytest.mark.parametrize(
    "text",
    [
        "name,region,2020,2021\nann,north,5,6\nbob,north,7,8\n",
        "0,1,y\n5,3,y\n2,4,n\n",
        "colour,size\nred,size\nblue,big\n",
        "age,red,tall\n30,red,tall\n31,no,no\n",
    ],
)
def test_a_header_may_look_a_little_like_data(read, text):
    assert ",".join(read(text).frame.columns) == text.partition("\n")[0]


def test_words_between_spaces_are_columns_only_if_every_line_has_as_many(read):
    assert read("size colour y\nbig red ok\nsmall blue bad\n").frame.shape == (2, 3)
    table = read("what they said\nfine\nnot at all bad\n")
    assert table.frame.shape == (2, 1)
    assert table.notes[0].code == "one_column"


@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
def test_row_names_as_r_writes_them(read, delimiter):
    text = '"a","y"\n"1",1.5,"u"\n"4",2.5,"v"\n"9",3.5,"u"\n'.replace(",", delimiter)
    assert read(text).frame.to_dict("list") == {"a": [1.5, 2.5, 3.5], "y": ["u", "v", "u"]}
    assert read(text.replace('"4"', '"Fiat 128"')).frame.iloc[1].tolist() == ["Fiat 128", 2.5, "v"]


def test_an_unquoted_decimal_comma_is_no_row_name(read):
    with pytest.raises(InputError, match="double quotes"):
        read("a,y\n1,5,u\n4,5,v\n9,5,u\n")


def test_a_row_of_units_is_skipped_but_a_row_with_a_stray_word_is_not(read):
    rows = "1.5,2,u\n3.5,4,v\n5.5,6,u\n"
    table = read("a,b,y\nkg,[m/s],\n" + rows)
    assert_frame_equal(table.frame, read("a,b,y\n" + rows).frame)
    assert table.notes[0].code == "units_skipped"
    assert len(read("a,b,y\nheavy,,u\n" + rows).frame) == 4


@pytest.mark.usefixtures("small_blocks")
def test_words_read_as_gaps_are_counted_and_can_be_kept(batches, read, tmp_path):
    text = "a,region,pain,y\n" + "NA,NA,None,u\n1,EU,Mild,v\n2,NA,,u\n" * 40
    (note,) = read(text).notes
    assert (note.code, note.columns) == ("words_as_gaps", ("region", "pain"))
    assert all(count in note.text for count in ("120 cells", "(80)", "(40)"))
    batches(tmp_path / "t.csv", notes=(streamed := []))
    assert streamed == [note]
    table = read(text, not_missing=("NA", "None"))
    assert table.frame.isna().sum().tolist() == [40, 0, 40, 0]
    assert (table.frame.region[0], table.frame.pain[0], table.notes) == ("NA", "None", ())
    assert read("region,y\nNA,u\n", not_missing="NA").frame.region[0] == "NA"


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("encoding", ["utf-8", "windows-1252", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("word", ["José", "½ ± 5", "€€"])
def test_accents_that_come_late_and_across_blocks(read, encoding, word):
    frame = read((LONG + f"1,1,{word}\n" * 200).encode(encoding)).frame
    assert frame.y[1000:].tolist() == [word] * 200


def lines_of(delimiter, rows=200):
    words = np.random.default_rng(0).choice(["see", "you", "at", "home", "later"], (rows, 6))
    return [
        delimiter.join([f"m{n}", "ham" if n % 3 else "spam", " ".join(words[n])])
        for n in range(rows)
    ]


@pytest.mark.parametrize(
    ("delimiter", "opens", "closes"),
    [
        *(("\t", *lines) for lines in [(50, 120), (0, 1), (70, 71), (150, None), (199, None)]),
        ("|", 50, 52),
        (",", 50, 120),
    ],
)
def test_quotes_that_enclose_no_cell_swallow_no_row(
    batches, read, tmp_path, delimiter, opens, closes
):
    lines = lines_of(delimiter)
    lines[opens] = delimiter.join(["m", "ham", '"never give up']).replace("m", f"m{opens}", 1)
    if closes:
        lines[closes] += ' 55"'
    table = read("\n".join([delimiter.join(["id", "y", "text"]), *lines, ""]))
    assert table.frame.text.tolist() == [line.split(delimiter)[2] for line in lines]
    assert [note.code for note in table.notes] == ["stray_quotes"]
    assert sum(map(len, batches(tmp_path / "t.csv"))) == 200


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("cell", ["two\nlines", "Flat 2\n14_Rue Neuve_Paris", 'a "b"\n\nc_d'])
def test_a_cell_of_several_lines_stays_one(read, delimiter, cell):
    frame = pd.DataFrame([line.split("_") for line in lines_of("_")], columns=["id", "y", "text"])
    frame.loc[50, "text"] = cell.replace("_", delimiter)
    assert_frame_equal(read(frame.to_csv(sep=delimiter, index=False)).frame, frame)


@pytest.mark.parametrize("whole", [15, 1, 196])
def test_lines_may_leave_out_their_last_cells_unless_the_file_is_cut_off(read, whole):
    rows = [f"{n};{n % 7};{'uv'[n % 2]}" for n in range(200)]
    clean = "a;b;y;c;d\r\n" + "".join(f"{row};;\r\n" for row in rows)
    short = clean.replace(";;", "##", whole).replace(";;", "").replace("##", ";;")
    assert read(short).digest == read(clean).digest
    for damaged in (short[:-2], short[:-5], short + "Source: census\r\n", short + "7;u\r\n"):
        with pytest.raises(InputError, match=r"Line 20[12] .* cut off"):
            read(damaged)


def test_repeated_names_are_numbered_and_a_copy_of_a_role_is_dropped(read):
    table = read("id,a,a,a.1,y,a,id,y\n7,1,2,3,u,4,7,u\n8,5,6,7,v,8,8,v\n")
    assert list(table.frame) == ["id", "a", "a.2", "a.1", "y", "a.3"]
    assert table.frame["a.2"].tolist() == [2, 6]
    schema = infer_schema(table.frame, Roles(label="y", id="id"))
    assert list(read_bytes("a,a,a.1,a\n1,2,3,4\n", schema=schema).frame.loc[0]) == [1, 2, 3, 4]
    with pytest.raises(InputError, match="named 'a', and they differ"):
        read_bytes("a,a\n1,2\n", schema=infer_schema(table.frame[["a"]]))


@pytest.mark.parametrize(
    ("extra", "kept"),
    [
        (",Response,Response,Plum,Open-Ended Response\n", 0),
        ("Response ID,Do you cycle?,How old?,Pie,Why?\n{id},{Q1},{Q2},{Q3},{Q4}\n", 0),
        ("R_99,Refused,Refused,,no idea\n", 1),
        (",Yes,Refused,,\n", 1),
    ],
)
def test_a_surveys_further_header_rows_are_no_respondents(read, extra, kept):
    ages = ["18-29", "30-44", "> 60"]
    rows = [
        f"R_{n},{'Yes' if n % 2 else 'No'},{ages[n % 3]},{'Plum' * (n % 4 == 0)},"
        for n in range(40)
    ]
    assert len(read("id,y,age,pie,why\n" + extra + "\n".join(rows)).frame) == 40 + kept
