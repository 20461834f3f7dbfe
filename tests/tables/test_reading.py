import csv
import datetime
import io
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wsidask.errors import InputError, NotFoundError
from wsidask.tables import formats, read_table, reading

CLEAN = 'slide,diagnosis,age\n007,"Müller, mixed",61\nNA,benign,\n'
COLUMNS = {"slide": ["007", "NA"], "diagnosis": ["Müller, mixed", "benign"], "age": ["61", ""]}
SEMICOLONS = "slide;diagnosis;age\r\n007;Müller, mixed;61\r\nNA;benign;\r\n"
SAVED = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "windows": SEMICOLONS.encode("utf-8-sig"),
    "unicode text": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "excel on windows": SEMICOLONS.encode("cp1252"),
    "pipes": SEMICOLONS.replace(";", "|").encode(),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "declared separator": f"sep=;\r\n{SEMICOLONS}".encode(),
    "title": f"Cases, by date\n\n{CLEAN}".encode(),
    "padded title": f"Cases,,\nExported:,today,\n,,\n{CLEAN}".encode(),
    "gaps": ',,,,\n,slide,diagnosis,,age\n,007,"Müller, mixed",,61\n\n,NA,benign,,\n,,,,\n'.encode(),
    "padding": 'slide , diagnosis, age\n 007 , "Müller, mixed", 61\nNA\xa0,benign\n'.encode(),
    "repeated header": CLEAN.replace("NA,", "slide,diagnosis,age\nNA,").encode(),
}


def read(folder, content):
    (folder / "table.csv").write_bytes(content)
    return read_table(folder / "table.csv").to_dict("list")


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_cells(tmp_path, form):
    assert read(tmp_path, SAVED[form]) == COLUMNS


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("slide;mpp\na;0,25\nb;0,5\n", {"slide": ["a", "b"], "mpp": ["0,25", "0,5"]}),
        ("/d/a.svs\n/d/b, c.svs\ns3://d/e\n", {"column 1": ["/d/a.svs", "/d/b, c.svs", "s3://d/e"]}),
        ("Nightly list\n\nurl\na.svs\n", {"url": ["a.svs"]}),
        (",name\n0,a\n1,b\n", {"column 1": ["0", "1"], "name": ["a", "b"]}),
        ("slide,dx,dx\na,b,c\n", {"slide": ["a"], "dx": ["b"], "dx (3)": ["c"]}),
        ("slide,,dx\na,x,c\nb,y,d\n", {"slide": ["a", "b"], "column 2": ["x", "y"], "dx": ["c", "d"]}),
        ("Made by,lab\n\nslide,dx\na,b\n", {"slide": ["a"], "dx": ["b"]}),
    ],
)
def test_the_header_is_found(tmp_path, text, columns):
    assert read(tmp_path, text.encode()) == columns


@settings(max_examples=150)
@given(
    st.lists(
        st.lists(st.text('ab1 ,;|\t"\nµüé±°肺ж', max_size=8), min_size=2, max_size=2), min_size=1, max_size=6
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, cells, separator, encoding):
    rows = [[f"s{number}", *(cell.strip() for cell in row)] for number, row in enumerate(cells)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["slide", "a", "b"], *rows])
    columns = read(tmp_path_factory.getbasetemp(), text.getvalue().encode(encoding))
    assert [list(row) for row in zip(*columns.values(), strict=True)] == rows


def test_a_workbook_with_a_cover_sheet_a_title_and_merged_patients(tmp_path):
    book = openpyxl.Workbook()
    for line in "Exported", "by the laboratory", "for research":
        book.active.append([line])
    book.create_sheet("empty")
    sheet = book.create_sheet("cases")
    sheet["B2"] = "Cases"
    sheet.append([None, "patient", "slide", "taken", "size"])
    sheet.append([None, "007", 12, datetime.datetime(2024, 1, 31), 0.1 + 0.2])
    sheet.append([None, None, "NA", None, 3.0])
    sheet.merge_cells("B4:B5")
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").to_dict("list") == {
        "patient": ["007", "007"],
        "slide": ["12", "NA"],
        "taken": ["2024-01-31", ""],
        "size": ["0.3", "3"],
    }


def test_parquet_on_s3(s3):
    frame = pd.DataFrame({"slide": ["007", None], "age": [61, np.nan], "mpp": np.float32([0.252, 0.5])})
    s3.fs.pipe_file(f"{s3.url}/t.parquet", frame.to_parquet())
    assert read_table(f"{s3.url}/t.parquet", s3.options).to_dict("list") == {
        "slide": ["007", ""],
        "age": ["61", ""],
        "mpp": ["0.252", "0.5"],
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"slide,dx\na,ductal, in situ\nb,benign\n", "row 2 has 3 cells"),
        (b'slide,dx\na,"ductal\nb,benign\n', "row 2 opens a quote"),
        (b"II*\0" + bytes(range(256)), "CSV UTF-8"),
        ("slide,dx\na,浸潤性乳管がん\n".encode("cp932"), "CSV UTF-8"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"\xd0\xcf\x11\xe0 cut short", "damaged"),
        (b"PAR1 cut short", "damaged"),
    ],
)
def test_a_bad_file_gets_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"table.csv: .*{cause}"):
        read(tmp_path, content)


@pytest.mark.parametrize("rows", [0, 30_000])
@pytest.mark.parametrize("word", ["côté \N{EN DASH} élevé", "4 µm", "Größe", "Muñoz", "São João", "37°C"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_one_western_word_survives_and_an_assumed_encoding_is_named(tmp_path, caplog, rows, word, encoding):
    text = "slide,dx\r\n" + "s,benign\r\n" * rows + f"a,{word}\r\n"
    assert read(tmp_path, text.encode(encoding))["dx"][-1] == word
    assert ("Windows-1252 was assumed" in caplog.text) == (encoding == "cp1252")


def test_a_missing_file(tmp_path):
    with pytest.raises(NotFoundError, match=r"nowhere\.csv"):
        read_table(tmp_path / "nowhere.csv")


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_CELLS", 1000)
    monkeypatch.setattr(reading, "MAX_FILE_MB", 1)
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["AB40"] = "far apart"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="1,000 cells"):
        read_table(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="1,000 cells"):
        read(tmp_path, b"a,b\n" * 600)
    with pytest.raises(InputError, match="1 MB"):
        read(tmp_path, b"a,b\n" * 250_001)


def test_filtering_does_not_import_pandas():
    program = (
        "import sys, wsidask.tables as t; t.Columns([{'a': 1}]).select({'a': (0, 2)}); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split()
    assert "wsidask.tables" in modules
    assert "pandas" not in modules


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ('"dx"\t"age"\n"a"\t"x"\t50\n"b"\t"y"\tNA\n', {"column 1": "ab", "dx": "xy", "age": ["50", "NA"]}),
        ('"dx"\n"a"\t"x"\n"b"\t"y"\n', {"column 1": "ab", "dx": "xy"}),
        ("Cases\nsample\tdx\na\tx\n", {"sample": "a", "dx": "x"}),
        ("sample\tdx\na\tx\t\nb\ty\t\n", {"sample": "ab", "dx": "xy"}),
        ("id,group\r\r\na,control\r\r\nb,case\r\r\n", {"id": "ab", "group": ["control", "case"]}),
        ("id,group\na,x\n\nb,case\nc,case\n", {"id": "abc", "group": ["x", "case", "case"]}),
    ],
)
def test_the_header_is_found_as_r_and_windows_leave_it(tmp_path, text, columns):
    (tmp_path / "t.txt").write_bytes(text.encode())
    assert read_table(tmp_path / "t.txt").to_dict("list") == {name: list(c) for name, c in columns.items()}


@pytest.mark.parametrize("rest", ["", "\t50"])
def test_ditto_marks_are_refused(tmp_path, rest):
    (tmp_path / "t.tsv").write_text(f'slide\tdx{rest}\na\tx{rest}\nb\t"{rest}\nc\t"{rest}\n')
    with pytest.raises(InputError, match="row 3 has a lone quote"):
        read_table(tmp_path / "t.tsv")
