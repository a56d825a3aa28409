"""Files as people save them, seen through `init`, its contract, `shift`, `check` and `predict`."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest

from .tables import claims

pytestmark = pytest.mark.slow

ROWS = range(40)
VERDICTS = ["fraud" if row % 3 == 0 else "honest" for row in ROWS]
AMOUNTS = [round(1000 + row * 37 % 41 * 113.37, 2) for row in ROWS]
DAYS = [pd.Timestamp("2024-01-01") + pd.Timedelta(days=row * 17 % 40 * 3) for row in ROWS]
GAPS = ["NA", "N/A", "NaN", "null", "None", "?", "\\N", "#N/A", "-", ".", "missing"]
PLAIN = pd.DataFrame(
    {
        "amount_eur": AMOUNTS,
        "count_n": [row * 7 % 11 for row in ROWS],
        "town": [("Zürich", "Besançon", "Málaga", "Köln")[row % 4] for row in ROWS],
        "verdict": VERDICTS,
    }
)
CSV = PLAIN.to_csv(index=False)
HEADER, *LINES = CSV.splitlines(keepends=True)
BODY = "".join(LINES)


def look(desk, step, location, flags=""):
    """Record a table's drafted columns, and each one's quantiles and gaps."""
    name = f"t{len(desk.recording.steps)}"
    drafted = desk.json(f"init --name {name} --source {location} --label verdict {flags}")
    if drafted["exit"]:
        desk.record(step, drafted)
        return
    contract = desk.contract(name)
    shift = desk.json(f"shift --source {location} --target {location} --label verdict {flags}")
    seen = {
        "exit": shift["exit"],
        "rows": shift.get("source_rows"),
        "classes": shift.get("classes"),
        "notes": shift.get("notes"),
        "order": list(drafted["columns"]),
        "set_aside": sorted(drafted["set_aside"]),
        "columns": contract["meta"].get("columns"),
        "read": contract["meta"].get("read"),
        "values": {
            feature["name"]: [feature["source"][k] for k in ("low", "median", "high", "gaps")]
            for feature in sorted(shift.get("features", []), key=lambda feature: feature["name"])
            if feature["source"] and "sine)" not in feature["name"]
        },
    }
    desk.record(step, seen)


def look_at_each(desk, contents):
    desk.recording.columns |= set(PLAIN.columns)
    for name, content in contents.items():
        file, _, flags = name.partition(" ")
        desk.write(file, content)
        look(desk, name, file, flags)


def with_columns(sep=",", **columns):
    return pd.DataFrame(columns | {"verdict": VERDICTS}).to_csv(index=False, sep=sep)


def cycled(*cells):
    return [cells[row % len(cells)] for row in ROWS]


def european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


def zipped(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", text)
    return buffer.getvalue()


def workbook(startrow=0, **sheets):
    with pd.ExcelWriter(buffer := io.BytesIO(), engine="openpyxl") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=startrow)
            if startrow:
                writer.sheets[name]["A1"] = "Claims of the first quarter"
    return buffer.getvalue()


def test_files_delimiters_and_encodings(files):
    def towns(*names):
        return PLAIN.assign(town=cycled(*names)).to_csv(index=False)

    contents = {
        "comma.csv": CSV,
        "semicolon.csv": PLAIN.to_csv(index=False, sep=";", decimal=","),
        "tab.tsv": PLAIN.to_csv(index=False, sep="\t"),
        "bar.txt": PLAIN.to_csv(index=False, sep="|"),
        "spaces.txt": PLAIN.to_string(index=False),
        "sep-line.csv": "sep=;\r\n" + PLAIN.to_csv(index=False, sep=";", lineterminator="\r\n"),
        "quoted.csv": towns("a, b", 'the "c"', "d\ne"),
        "bom.csv": CSV.encode("utf-8-sig"),
        "utf16.csv": CSV.encode("utf-16"),
        "western.csv": CSV.encode("cp1252"),
        "cyrillic.csv": towns("Москва", "Новосибирск", "Екатеринбург", "Казань").encode("cp1251"),
        "japanese.csv": towns("さいたま市", "つくば市", "東京都", "いわき市").encode("shift_jis"),
        "told.csv --read encoding=cp1250": towns("Łódź", "Plzeň", "Győr", "Gdańsk").encode(
            "cp1250"
        ),
    }
    look_at_each(files, contents)


def test_files_layouts(files):
    total = f"{sum(AMOUNTS):.2f},{PLAIN.count_n.sum()},Total,\n"
    contents = {
        "title.csv": "Claims report\nExported by the back office\n\n" + CSV,
        "units.csv": HEADER + "EUR,pcs,,\n" + BODY,
        "totals.csv": CSV + total,
        "empty-rows-and-columns.csv": "".join(
            f",{line[:-1]},\n,,,,,\n" for line in [HEADER, *LINES]
        ),
        "saved-index.csv": PLAIN.to_csv(),
        "row-names.csv": HEADER + "".join(f'"{n + 1}",{line}' for n, line in enumerate(LINES)),
        "repeated-header.csv": HEADER + "".join(LINES[:20]) + HEADER + "".join(LINES[20:]),
        "stray-spaces.csv": " amount_eur , count_n,town ,Verdict\n" + BODY.replace(",", ", "),
        "told.csv --read header=3": "a,b,c,d\ne,f,g,h\n" + CSV,
    }
    look_at_each(files, contents)


def test_files_cells(files):
    months = ["janvier", "février", "mars", "avril"]
    minutes = [row * 13 % 40 * 7 + 5 for row in ROWS]
    tables = {
        "numbers.csv": {
            "grouped_n": [f"{a:,.2f}" for a in AMOUNTS],
            "swiss_n": [f"{a:,.2f}".replace(",", "'") for a in AMOUNTS],
            "dollars_n": [f"${a:,.2f}" for a in AMOUNTS],
            "owed_n": [f"({a})" if row % 2 else a for row, a in enumerate(AMOUNTS)],
            "percent_n": [f"{a / 100:.1f}%" for a in AMOUNTS],
            "mass_n": [f"{a / 50:.2f} kg" for a in AMOUNTS],
            "power_n": [f"{a:.3e}" for a in AMOUNTS],
            "term_n": cycled("36 months", "60 months"),
        },
        "european.csv": {
            "sep": ";",
            "grouped_n": [european(a) for a in AMOUNTS],
            "spaced_n": [european(a).replace(".", " ") for a in AMOUNTS],
            "reais_n": [f"R$ {european(a)}" for a in AMOUNTS],
            "zloty_n": [f"{european(a / 100)} zł" for a in AMOUNTS],
            "thousands_n": [f"{1 + row % 7}.{row * 37 % 900 + 100}" for row in ROWS],
        },
        "doubtful.csv": {"doubt_n": [f"{1 + row % 7},{row * 37 % 900 + 100}" for row in ROWS]},
        "told.csv --read decimal=,": {
            "doubt_n": [f"{1 + row % 7},{row * 37 % 900 + 100}" for row in ROWS]
        },
        "durations.csv": {
            "clock_d": [f"{m // 60}:{m % 60:02d}:30" for m in minutes],
            "worded_d": [f"{m // 60}h {m % 60}m" for m in minutes],
            "iso_d": [f"PT{m // 60}H{m % 60}M" for m in minutes],
            "evening_d": [f"{m // 60 + 1}:{m % 60:02d} PM" for m in minutes],
            "pandas_d": [str(pd.Timedelta(minutes=10 * m)) for m in minutes],
        },
        "dates.csv": {
            "iso_on": [f"{day:%Y-%m-%d}" for day in DAYS],
            "offset_on": [f"{day:%Y-%m-%d}T23:30:00-05:00" for day in DAYS],
            "day_first_on": [f"{day:%d/%m/%Y}" for day in DAYS],
            "french_on": [f"{day.day} {months[day.month - 1]} 2024" for day in DAYS],
            "japanese_on": [f"2024年{day.month}月{day.day}日" for day in DAYS],
        },
        "american.csv": {"filed_on": [f"{day.month}/{day.day}/24" for day in DAYS]},
        "order.csv --read date_order=dmy": {
            "filed_on": [f"{row % 12 + 1:02d}/{row % 5 + 1:02d}/2024" for row in ROWS]
        },
        "kinds.csv": {
            "zip_c": cycled("02139", "10001", "00501", "94105"),
            "icd_c": cycled("250", "V10", "401", "428", "250"),
            "store_id": cycled(17, 4, 230, 8),
            "yes_b": cycled("yes", "No", "YES", "no", "no"),
            "tick_b": cycled("1", "", ""),
            "case_c": cycled("North", "north ", "SOUTH", "south"),
            "vector_v": [json.dumps([row % 5, row % 7 / 2]) for row in ROWS],
            "same_c": cycled("x"),
            "void_c": cycled(""),
            "row_no": list(ROWS),
            "hash_c": [f"u{row * 7919:x}z" for row in ROWS],
        },
        "gaps.csv": {
            "spelled_n": [*GAPS, *AMOUNTS[len(GAPS) :]],
            "low_code_n": [-999 if row % 8 == 0 else a / 100 for row, a in enumerate(AMOUNTS)],
            "high_code_n": [9999 if row % 8 == 1 else a / 100 for row, a in enumerate(AMOUNTS)],
            "minus_n": [-1 if row % 4 == 0 else row % 17 for row in ROWS],
            "dash_c": cycled("a", "-", "b", "NA"),
        },
        "missing.csv --read missing=unknown --read not_missing=NA": {
            "size_n": ["unknown" if row % 5 == 0 else a for row, a in enumerate(AMOUNTS)],
            "land_c": cycled("NA", "EU", "AS"),
        },
    }
    files.recording.columns |= {name for table in tables.values() for name in table} - {"sep"}
    look_at_each(files, {name: with_columns(**table) for name, table in tables.items()})


def test_files_formats(files):
    nested = [
        {
            "claim": {"amount_eur": row.amount_eur, "place": {"town": row.town}},
            "verdict": row.verdict,
        }
        | ({"urgent": row.count_n > 5} if row.Index % 5 else {})
        for row in PLAIN.itertuples()
    ]
    typed = PLAIN.assign(filed_on=DAYS, urgent=PLAIN.count_n > 5)
    dictionary = pd.DataFrame({"column": PLAIN.columns, "meaning": ["a", "b", "c", "d"]})
    sparse = "".join(f"{int(r % 3 == 0)} 1:{r % 7 + 1} {r % 3 + 2}:{r / 8 + 1}\n" for r in ROWS)
    contents = {
        "table.csv.gz": gzip.compress(CSV.encode()),
        "table.csv.bz2": bz2.compress(CSV.encode()),
        "table.csv.xz": lzma.compress(CSV.encode()),
        "table.zip": zipped(CSV),
        "typed.parquet": typed.astype({"count_n": "category"}).to_parquet(),
        "index.parquet": PLAIN.set_index("town").to_parquet(),
        "structs.parquet": pd.DataFrame(nested).to_parquet(),
        "nested.jsonl": "".join(json.dumps(row) + "\n" for row in nested),
        "array.json": json.dumps(nested),
        "sheets.xlsx": workbook(dictionary=dictionary, claims=typed),
        "title.xlsx": workbook(startrow=2, claims=PLAIN),
        "told.xlsx --read sheet=some": workbook(all=PLAIN, some=PLAIN[:30]),
    }
    look_at_each(files, contents)

    files.write("sparse.svm", sparse)
    files.run("svmlight", "init --name sparse --source sparse.svm --label label")
    files.record("svmlight: contract", files.contract("sparse"))
    files.run("svmlight: shift", "shift --source sparse.svm --target sparse.svm --label label")

    for town, rows in PLAIN.groupby("town"):
        files.save(f"parts/town={town}/part-0.parquet", rows.drop(columns="town"))
    files.write("parts/_SUCCESS", "")
    look(files, "partitions", "parts/")
    files.save("batches/batch2.csv", PLAIN[:15])
    files.save("batches/batch10.csv", PLAIN[15:].iloc[:, ::-1].rename(columns=str.upper))
    for name in ("manifest.csv", ".hidden.csv", "batch11.csv.tmp", "readme.txt"):
        files.write(f"batches/{name}", "file,rows\nbatch2.csv,15\n")
    look(files, "folder", "batches/")
    look(files, "pattern", "'batches/batch1*.csv'")
    files.insert("claims", typed)
    look(files, "query", "'select * from claims where count_n > 0'", "--url-env WAREHOUSE")
    look(files, "query of no table", "'select * from nowhere'", "--url-env WAREHOUSE")


def test_files_refused(files):
    doubtful = [f"{row % 12 + 1:02d}/{row % 5 + 1:02d}/2024" for row in ROWS]
    contents = {
        "empty.csv": "",
        "header-only.csv": HEADER,
        "no-header.csv": BODY,
        "ragged.csv": CSV + "1,2,Köln,fraud,5,6\n" + BODY,
        "unclosed-quote.csv": CSV + '1,2,"Köln,fraud\n' + BODY,
        "cut.csv.gz": gzip.compress(CSV.encode())[:-40],
        "cut.parquet": PLAIN.to_parquet()[:-40],
        "cut.xlsx": workbook(claims=PLAIN)[:-200],
        "cut.jsonl": PLAIN.to_json(orient="records", lines=True)[:-20],
        "binary.csv": bytes(range(256)) * 8,
        "page.csv": "<!DOCTYPE html>\n<html><body>Sign in</body></html>\n",
        "twice-named.csv": "amount_eur,amount_eur,town,verdict\n" + BODY,
        "doubtful-dates.csv": with_columns(count_n=PLAIN.count_n, filed_on=doubtful),
        "stray-word.csv": with_columns(amount_eur=[*AMOUNTS[:-1], "oops"]),
        "one-class.csv": PLAIN.assign(verdict="fraud").to_csv(index=False),
        "fractional-label.csv": PLAIN.assign(verdict=AMOUNTS).to_csv(index=False),
        "large.csv --read max_gigabytes=0.0000001": CSV,
        "unknown-key.csv --read colour=red": CSV,
    }
    look_at_each(files, contents)


def test_files_at_prediction(night):
    """A model of a European export answers the same rows, however they were saved."""

    def typed(rows, seed, first):
        frame = claims(rows, seed, first)
        rng = np.random.RandomState(seed)
        late = rng.randint(0, 60, rows) + 40 * (frame.verdict == "fraud")
        return frame.assign(due_on=pd.Timestamp("2024-01-01") + pd.to_timedelta(late, unit="D"))

    def export(frame):
        return frame.to_csv(index=False, sep=";", decimal=",", date_format="%d/%m/%Y")

    rows = typed(24, 101, 1000)
    night.recording.columns |= set(rows.columns)
    night.write("source.csv", export(typed(200, 100, 0)))
    night.train("train", only="outcome rows notes", source="source.csv", id="claim_no")
    doubtful = rows[:1].assign(temp_c=21.234, due_on=pd.Timestamp("2024-02-03"))
    contents = {
        "export.csv": export(rows),
        "iso.csv": rows.to_csv(index=False),
        "american.csv": rows.to_csv(index=False, date_format="%m/%d/%Y"),
        "respelled.csv": export(rows.iloc[:, ::-1].rename(columns=str.upper)),
        "rows.parquet": rows.to_parquet(),
        "rows.xlsx": workbook(rows=rows),
        "epoch.jsonl": rows.assign(
            due_on=(rows.due_on - pd.Timestamp(0)) // pd.Timedelta("1ms")
        ).to_json(orient="records", lines=True),
        "compact-dates.csv": rows.to_csv(index=False, date_format="%Y%m%d"),
        "doubtful.csv": doubtful.to_csv(index=False, decimal=",", date_format="%d/%m/%Y"),
        "codes.csv": export(rows.assign(flow_l=[-999, *rows.flow_l[1:]])),
        "formula.csv": export(rows.assign(claim_no=["=1+1", *rows.claim_no[1:]])),
    }
    for name, content in contents.items():
        night.write(name, content)
        night.predict(name, f"m {name}")
        night.run(f"{name}: check", f"check m {name}")
    readers = {
        "out.parquet": pd.read_parquet,
        "out.tsv.gz": lambda name: pd.read_csv(name, sep="\t", dtype={"claim_no": str}),
        "out.jsonl": lambda name: pd.read_json(name, lines=True, dtype={"claim_no": str}),
        "out.xlsx": lambda name: pd.read_excel(name, dtype={"claim_no": str}),
    }
    for name, read in readers.items():
        night.run(name, f"predict m export.csv --out {name}", only="rows")
        night.table(f"{name}: answers", read(name))

    import mlflow

    uri = night.client.get_model_version_download_uri("m", "1")
    if uri.startswith("models:/"):
        uri = night.client.get_logged_model(uri.removeprefix("models:/")).artifact_location
    answers = mlflow.pyfunc.load_model(uri).predict(rows)
    night.table("pyfunc", pd.DataFrame(answers))
