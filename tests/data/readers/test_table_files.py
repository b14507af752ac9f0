"""Variants of a table file give the values of the clean file, or an error that names the cause."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from seedbed.data.readers.tables import read_table
from seedbed.errors import UserError
from seedbed.utils import limits

pytestmark = pytest.mark.filterwarnings("ignore:The default load_merged_cells")  # from within pandas

CLEAN = "date,shop,units\n2024-01-30,Zürich,1234.5\n2024-01-31,NA,\n2024-02-01,007,-2\n"
GERMAN = "date;shop;units\n30.01.2024;Zürich;1.234,5\n31.01.2024;NA;\n01.02.2024;007;-2\n"
COLUMNS = ["date", "shop", "units"]
VARIANTS = {
    "clean": CLEAN.encode(),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "utf-16 without a bom": CLEAN.encode("utf-16-le"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "german excel": GERMAN.encode("cp1252"),
    "sep line": f"sep=;\n{GERMAN}".encode(),
    "title": f'Units, by "shop\n\n{CLEAN}'.encode(),
    "empty rows": CLEAN.replace("5\n", "5\n\n  \n,,\n").encode() + b",,\n\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()).encode(),
    "header case": CLEAN.replace("date,shop", " Date ,SHOP").encode(),
    "padded": CLEAN.replace("1234.5", '"1,234.5"').replace(",N", ", N").replace('h,"', 'h, "').encode(),
    "decomposed accent": CLEAN.replace("ü", "u\u0308").encode(),
}


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, **options):
        content = content if isinstance(content, bytes) else content.encode()
        path = tmp_path / ("sales.csv.gz" if content.startswith(b"\x1f\x8b") else "sales.csv")
        path.write_bytes(content)
        return read_table(path, **options)

    return write_and_read


def assert_clean(table):
    assert list(table.parse_times("date")) == list(pd.date_range("2024-01-30", periods=3))
    assert list(table.parse_labels("shop")) == ["Zürich", "NA", "007"]
    np.testing.assert_array_equal(table.parse_numbers("units"), [1234.5, np.nan, -2])


@pytest.mark.parametrize("expected", [COLUMNS, []])
@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variant_equals_the_clean_file(read_content, variant, expected):
    assert_clean(read_content(VARIANTS[variant], expected=expected))


def test_all_formats_agree(tmp_path):
    dates = pd.date_range("2024-01-30", periods=3)
    frame = pd.DataFrame({"date": dates, "shop": ["Zürich", "NA", "007"], "units": [1234.5, None, -2]})
    frame["item"] = [10, None, 2]
    frame.to_csv(tmp_path / "a.csv")
    frame.set_index("date").to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["units"]}).to_excel(book, sheet_name="Notes")
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    for source in (frame, *tmp_path.iterdir()):
        table = read_table(source, expected=COLUMNS)
        assert_clean(table)
        assert list(table.parse_labels("item").categories) == ["2", "10"]
        assert list(table.parse_labels("item").codes) == [1, -1, 0]
    assert read_table(tmp_path / "a.xlsx").describe_row(0) == "row 4"


def test_second_matching_sheet_is_noted(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for year in ("2023", "2024"):
            pd.DataFrame({"units": [1]}).to_excel(book, sheet_name=year)
    notes = read_table(tmp_path / "a.xlsx", expected=["units"]).notes
    assert notes == ["a.xlsx: read sheet '2023' and not '2024'"]


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ("a;b\n1,5;x\n1,234;x", {}, [1.5, 1.234]),
        ("a;b\n1,234;0,5", {}, [1.234]),
        ("a;b\n1.234;0,5", {}, [1234]),
        ("a;b\n1.234;x", {"decimal": ","}, [1234]),
        ("a;b\n1\u00a0234,5;x", {}, [1234.5]),
        ("a,b\n1.234,x", {}, [1.234]),
        ('a,b\n"1,234",0.5', {}, [1234]),
        ("a,b\n−1e3,x\nn/a,x", {}, [-1000, np.nan]),
        ("a;b\n-200,0;x\n?;x\n3;x", {"missing": [-200, "?"]}, [np.nan, np.nan, 3]),
        ('a,b\n"$1,393.57",x\n-$5,x\n$-5,x\n($6.50),x\n$ -,x', {}, [1393.57, -5, -5, -6.5, 0]),
        ('a,b\n"£1,393",x\n£20,x', {}, [1393, 20]),
        ("a;b\n1.393,57\u00a0€;x\n-2,00 €;x", {}, [1393.57, -2]),
        ("a;b\n1.393 €;x", {}, [1393]),
        ("a;b\nCHF 1'393.50;x", {}, [1393.5]),
        ('a,b\n"₹1,23,456.50",x', {}, [123456.5]),
        ("a,b\n１２．５,x\n#DIV/0!,x", {}, [12.5, np.nan]),
        ("a,b\n12.5%,x\n-3 %,x", {}, [12.5, -3]),
        ("a,b\nTRUE,x\nfalse,x\n,x", {}, [1, 0, np.nan]),
    ],
)
def test_number_formats_are_parsed(read_content, content, options, values):
    table = read_content(content, expected=["a"], **options)
    np.testing.assert_array_equal(table.parse_numbers("a"), values)
    assert table.is_numeric("a")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1.234;x", "line 2.*'1.234'.*data.decimal"),
        ('a,b\n5,x\n"1,234",x', "line 3.*'1,234'.*data.decimal"),
        ("Title\n\na,b\n1,x\n\ninf,x", "line 6.*'inf'"),
        ('a,b\n1,"two\nlines"\nabout 3,x', "line 4.*'about 3'.*data.missing"),
        ("a;b\n1.5;x\n2.5;x\n3,5;x", "line 4.*'3,5'"),
        ("Title\na,b\n1,x\n2,5,x", "line 4 has more cells"),
        ("Title\na,b\n1,x\n2,5,x,y,z", "line 4 has more cells"),
        ('a\tb\n1\t"Good\n2\tso "bad" it is\n', "line 2 has an unmatched quote"),
        ('a,b\n1,"x\n2,y\n', "line 2 has an unmatched quote"),
        ("a,b\n$1,x\n€2,x", r"mixes \$ and €"),
        ("c,b\n1,2", "no column 'a'. Its columns: c, b"),
        ("a,a\n1,2", "2 columns named"),
        ("a,b\n", "no rows"),
        ("", "is empty"),
        pytest.param(gzip.compress(CLEAN.encode(), mtime=0)[:-12], "truncated", id="truncated gzip"),
        (b"a,b\n1,\x81\x8d", "data.encoding"),
    ],
)
def test_invalid_file_raises_with_the_cause(read_content, content, message):
    with pytest.raises(UserError, match=message):
        read_content(content, expected=["a", "b"]).parse_numbers("a")


def test_mostly_numeric_columns_are_numeric(read_content):
    table = read_content("stray,id,word,share\n1,007,a,5%\n2,12,b,6%\noops,13,3,7%\n")
    assert [table.is_numeric(column) for column in table.columns] == [True, False, False, True]


def test_labels_are_in_natural_order(read_content):
    labels = read_content("a,b\ns10,x\n s2 ,x\nNew\u00a0York,x\nNew York,x\n,x").parse_labels("a")
    assert list(labels.categories) == ["New York", "s2", "s10"]
    assert list(labels.codes) == [2, 1, 0, 0, -1]


def test_booleans_are_parsed(read_content):
    assert list(read_content("a\nTRUE\nno\n1\n0.0").parse_booleans("a")) == [True, False, True, False]
    with pytest.raises(UserError, match="line 3.*'maybe'"):
        read_content("a\nyes\nmaybe").parse_booleans("a")


def test_encoding_is_detected_or_configured(read_content):
    assert read_content("a\n€5").get_texts("a") == ["€5"]
    russian = "a\nМосква".encode("cp1251")
    assert "data.encoding" in read_content(russian).notes[0]
    assert read_content(russian, encoding="cp1251").get_texts("a") == ["Москва"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["Ça", "ÄÖÜ ß ×÷ ½", "€5 – “ok”", "coding: cp1252 é"])
def test_short_text_is_decoded_regardless_of_its_language(read_content, text, encoding):
    assert read_content(f"a\n{text}".encode(encoding)).get_texts("a") == [text]


def test_uncompressed_file_with_a_gzip_suffix_raises(tmp_path):
    (tmp_path / "sales.csv.gz").write_text(CLEAN)
    with pytest.raises(UserError, match="sales.csv.gz as gzip, which its suffix declares"):
        read_table(tmp_path / "sales.csv.gz")


def test_limits_apply_to_the_uncompressed_size(read_content, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 1e6)
    with pytest.raises(UserError, match="holds 2 MB, and the limit is 1 MB"):
        read_content(gzip.compress(b"1\n" * 10**6, mtime=0))
    with pytest.raises(UserError, match="This needs about 1,000,000.0 GB.*Use less"):
        limits.require_memory(1e15, "This", "Use less.")


def test_readers_do_not_import_torch():
    code = "import sys; from seedbed.data.readers import corpus, images; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_column_of_lists_is_text(tmp_path):
    pd.DataFrame({"tags": [[1, 2], [3], [1, 2]]}).to_parquet(tmp_path / "nested.parquet")
    table = read_table(tmp_path / "nested.parquet")
    assert table.parse_labels("tags").codes.tolist() == [0, 1, 0]
    for parse_column in (table.parse_numbers, table.parse_times, table.parse_booleans):
        with pytest.raises(UserError, match="data row 1, column 'tags'"):
            parse_column("tags")
