"""Short rows, missing headers, one column per period, two-digit years, and very wide tables."""

import numpy as np
import pandas as pd
import pytest

from seedbed.data.readers import cells
from seedbed.data.readers.tables import read_table
from seedbed.data.timeseries import TimeSeries
from seedbed.errors import UserError


@pytest.fixture
def read_lines(tmp_path):
    def read(lines, **options):
        (tmp_path / "table.csv").write_text("\n".join(lines) + "\n")
        return read_table(tmp_path / "table.csv", **options)

    return read


def create_lines(means=(0, 0, 0), row_count=40):
    values = np.random.default_rng(0).normal(means, 1, (row_count, 3)).round(2)
    return pd.DataFrame(values, columns=["a", "b", "c"]).to_csv(index=False).splitlines()


def remove_cell(line, index):
    return ",".join(np.delete(line.split(","), index))


@pytest.mark.parametrize(
    ("means", "line_numbers", "column"),
    [((0, 0, 0), [11], 1), ((0, 0, 0), [41], 2), ((0, 0, 0), [5, 9], 0), ((0, 100, 900), range(3, 30, 2), 1)],
)
def test_possibly_shifted_row_raises_with_its_line(read_lines, means, line_numbers, column):
    lines = create_lines(means)
    for number in line_numbers:
        lines[number - 1] = remove_cell(lines[number - 1], column)
    with pytest.raises(UserError, match=f"line {line_numbers[0]} has 2 cells, and the header has 3"):
        read_lines(lines)


@pytest.mark.parametrize(("means", "rows"), [((0, 0, 0), range(1, 40, 4)), ((0, 100, 900), [3, 8])])
def test_omitted_trailing_cells_are_empty(read_lines, means, rows):
    lines = create_lines(means)
    expected = read_lines(lines).parse_numbers("b")
    for row in rows:
        lines[row + 1] = remove_cell(lines[row + 1], 2)
    table = read_lines(lines)
    np.testing.assert_array_equal(table.parse_numbers("b"), expected)
    assert np.flatnonzero(np.isnan(table.parse_numbers("c"))).tolist() == list(rows)
    assert f"{len(rows)} rows have fewer cells" in table.notes[0]


def test_blank_lines_and_footers_are_not_short_rows(read_lines):
    table = read_lines([*create_lines(), "", "Total,3", "Source: survey, 2024"])
    assert (len(table), table.notes) == (42, [])


@pytest.mark.parametrize(
    ("lines", "column"),
    [
        (create_lines()[1:], "a"),
        (["5.1,3.5,0", "4.9,3.0,1", "5.3,3.6,0"], "0"),
        (["2024-01-01,north,7", "2024-01-02,north,9", "2024-01-03,south,5"], "units"),
    ],
)
def test_missing_header_is_named_without_printing_data(read_lines, lines, column):
    with pytest.raises(UserError, match="has no header row.* 3 columns") as error:
        read_lines(lines, expected=[column]).find_column(column)
    assert lines[0].split(",")[0] not in str(error.value)


def test_numbered_columns_are_a_header(read_lines):
    assert read_lines(["0,1,2", "1,0,2", "0,2,1"], expected=["2"]).parse_numbers("2").tolist() == [2, 1]


def test_one_column_per_year_equals_the_long_layout(tmp_path):
    wide = pd.DataFrame(np.random.default_rng(0).normal(100, 5, (3, 40)).round(), columns=range(1970, 2010))
    wide.insert(0, "region", ["A", "B", "C"])
    pd.concat([wide, wide.sum().to_frame().T.assign(region="Total")]).to_csv(tmp_path / "wide.csv", index=False)
    wide.melt("region", var_name="year").to_csv(tmp_path / "long.csv", index=False)
    observed = []
    for name in ("wide.csv", "long.csv"):
        data = TimeSeries(path=str(tmp_path / name), time="year", target="value", series=["region"])
        data.load()
        observed.append(data.get_targets(data.splits["test"]))
    np.testing.assert_array_equal(*observed)
    with pytest.raises(UserError, match=r"one column per period \(1970 to 2009\)"):
        read_table(tmp_path / "wide.csv").find_column("value")


@pytest.mark.parametrize("template", ["13/03/{}", "13-Mar-{}", "13 March {} 06:00", "Mar-{}"])
def test_two_digit_years_have_a_fixed_century(read_lines, template):
    def read_years(years):
        return (
            read_lines(["date,x", *(f"{template.format(year)},1" for year in years)]).parse_times("date").year.tolist()
        )

    assert read_years(["49", "62", "99", "00", "39"]) == [1949, 1962, 1999, 2000, 2039]
    with pytest.raises(UserError, match="two-digit years 39 and 40"):
        read_years(["38", "39", "40"])


def test_column_lookups_are_linear_in_the_column_count(monkeypatch):
    table = read_table(pd.DataFrame(np.zeros((2, 200))).add_prefix("c"))
    calls = []
    monkeypatch.setattr(cells, "normalize_column_name", lambda name: calls.append(name) or name)
    assert [table.find_column(name) for name in table.columns] == table.columns
    assert len(calls) <= 2 * 200
