"""Each text dialect gives the expected values, and each malformed file an error with its location."""

import bz2
import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data.reading import assert_values_equal, make_sample, read_rows
from hypothesis import given
from hypothesis import strategies as st

from desparse.exceptions import InputError
from desparse.io import limits

DATA = make_sample()
CLEAN = DATA.to_csv(index=False, lineterminator="\n")
LINES = CLEAN.splitlines(keepends=True)
DECIMAL_COMMA = DATA.to_csv(index=False, sep=";", decimal=",", lineterminator="\n")
NAMED = DATA.set_axis([f"s{row}" for row in range(len(DATA))])


def write_file(text, name="data.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def replace_line(number, line):
    return "".join([*LINES[: number - 1], line + "\n", *LINES[number:]])


DIALECTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned by spaces": DATA.to_string(index=False),
    "decimal commas": DECIMAL_COMMA,
    "decimal commas and tabs": DECIMAL_COMMA.replace(";", "\t"),
    "quoted decimal commas": DATA.to_csv(index=False, decimal=","),
    "thousands": DATA.assign(dose=DATA.dose.map("{:,.2f}".format)).to_csv(index=False),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark and quotes": "\ufeff" + DATA.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "space after commas": CLEAN.replace(",", ", "),
    "space before quotes": DATA.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "title": "Trial 7, second visit\n\n" + CLEAN,
    "padded title": "Trial 7,,,\nExported,2024,,\n,,,\n" + CLEAN,
    "title and decimal commas": "Trial 7, second visit\n" + DECIMAL_COMMA,
    "comments": "# made by a, b and c\n" + "# version 2\n" * 50 + CLEAN,
    "NumPy's header": "# " + CLEAN,
    "Excel's hint": "sep=;\n" + DECIMAL_COMMA,
    "empty rows": "\n" + "".join([*LINES[:9], "\n", ",,,\n", "  \n", *LINES[9:], ",,,\n\n"]),
    "one empty row of cells": "".join([*LINES[:30], ",,,\n", *LINES[30:]]),
    "empty columns": "".join(f",{line.strip()},,\n" for line in LINES),
    "separator ends the rows": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "spaces around names": replace_line(1, " age , dose,x ,y"),
    "pandas index": DATA.to_csv(),
    "pandas index, saved twice": DATA.reset_index(names="Unnamed: 0").to_csv(),
    "R's write.csv": NAMED.to_csv(quoting=csv.QUOTE_NONNUMERIC),
    "R's write.table": NAMED.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    "typeset minus": CLEAN.replace("-", "\u2212"),
}


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_csv_dialects(dialect, chunked, request):
    if chunked:
        request.getfixturevalue("small_blocks")
    assert_values_equal(read_rows(write_file(DIALECTS[dialect])), DATA)


@pytest.mark.parametrize(("name", "compress"), [("a.csv.gz", gzip.compress), ("a.csv.bz2", bz2.compress)])
def test_compressed_file(name, compress):
    assert_values_equal(read_rows(write_file(compress(DECIMAL_COMMA.encode()), name)), DATA)


def test_numeric_column_with_text_head():
    text = "lead,y\n" + "ND,1\n" * 1500 + "0.1,2\n0.2,3\n0.3,1\n" * 20
    with pytest.raises(InputError, match="'lead' .* 'ND'"):
        read_rows(write_file(text))
    assert len(read_rows("data.csv", categorical="lead").columns) == 4


def test_sum_row_across_chunks(small_blocks):
    data = DATA.mask(np.eye(40, 4, dtype=bool))
    text = data.to_csv() + "all," + ",".join(data.sum().astype(str)) + "\n" + "A note,,,,\n" * 30
    with pytest.raises(InputError, match="line 42 .* sums"):
        read_rows(write_file(text), missing="drop")


def test_average_as_level():
    actual = read_rows(write_file("health,y\n" + "good,1\npoor,2\n" * 5 + "average,3\n"))
    assert actual.y.iloc[-1] == 3


def test_non_breaking_space():
    assert list(read_rows(write_file("arm,y\nhigh,1\nlow dose,2\nlow\xa0dose,3\n"))) == ["arm[low dose]", "y"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_encoding(encoding):
    name = write_file(CLEAN.replace("age", "âge").encode(encoding))
    with pytest.raises(InputError, match="`encoding`"):
        read_rows(name)
    assert_values_equal(read_rows(name, encoding=encoding), DATA.rename(columns={"age": "âge"}))


def test_invalid_byte_after_head():
    with pytest.raises(InputError, match="`encoding`"):
        read_rows(write_file(b"g,y\n" + b"a,1\nb,2\n" * 20_000 + b"\xe9,3\n"))


def test_name_normalization():
    other = make_sample(seed=1)
    other.rename(columns=lambda name: f" {name.upper()}").iloc[:, ::-1].to_csv("b.csv", index=False)
    assert_values_equal(read_rows(write_file(CLEAN), "b.csv"), pd.concat([DATA, other]))


@pytest.mark.parametrize(("separator", "mark"), [",.", ";,", ";.", "\t,"])
def test_decimal_mark_after_head(separator, mark):
    rows = [f"{row % 7}{separator}{row % 5}\n" for row in range(30_000)]
    actual = read_rows(write_file(f"x{separator}y\n{''.join(rows)}0{mark}25{separator}1{mark}5\n"))
    assert actual.iloc[-2:].to_numpy().tolist() == [[4, 4], [0.25, 1.5]]


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [("x;y\n1.234;1\n2.500;2\n", 1.234, 1234), ('x,y\n"1,234",1\n"2,500",2\n', 1234, 1.234)],
)
def test_ambiguous_decimal(text, point, comma):
    with pytest.raises(InputError, match="line 2 .* `decimal="):
        read_rows(write_file(text))
    assert read_rows("data.csv", decimal=".").x.iloc[0] == point
    assert read_rows("data.csv", decimal=",").x.iloc[0] == comma


@pytest.mark.parametrize("missing_value", ["", "NA", " NA ", "NaN", "#N/A", "NULL", ".", "inf"])
def test_missing_value_literals(missing_value):
    name = write_file(replace_line(6, f"30,{missing_value},1,1"))
    with pytest.raises(InputError, match="1 missing .* 'dose'.* line 6 of data.csv"):
        read_rows(name)
    assert_values_equal(read_rows(name, missing="drop"), DATA.drop(index=4))


def test_all_missing_row():
    with pytest.raises(InputError, match="4 missing"):
        read_rows(write_file(replace_line(6, "NA,NA,NA,NA")))


def test_none_and_boolean_literals():
    actual = read_rows(write_file("pain,smoker,y\nNone,TRUE,1\nmild,FALSE,2\nNone,true,3\n"))
    assert actual.to_dict("list") == {"pain[None]": [1, 0, 1], "smoker": [1, 0, 1], "y": [1, 2, 3]}


def test_multiline_quoted_cells(small_blocks):
    notes = ['a, "b"\nc;\n\nd' if row % 3 else '5" tall' for row in range(300)]
    data = make_sample(300)
    data.assign(note=notes).to_csv("data.csv", index=False)
    assert_values_equal(read_rows("data.csv", exclude="note"), data)


def test_error_line_number(small_blocks):
    text = "Title\n\n" + LINES[0] + ("".join(LINES[1:]) + "\n") * 30 + "1,2,oops,4\n"
    with pytest.raises(InputError, match=f"'x' .* 'oops' in line {text.count(chr(10))} of"):
        read_rows(write_file(text))


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("", "data.csv is empty"),
        (LINES[0], "no rows"),
        ("".join(LINES[1:]), "line 1 .* header"),
        (replace_line(9, "1,2,3"), "3 cell.* line 9 "),
        (replace_line(9, "1,2,5,3,4"), "5 cell.* line 9 "),
        (replace_line(9, "1,2,5,3,"), "5 cell.* line 9 "),
        (replace_line(9, "1,<0.5,3,4"), "'dose' .* '<0.5' in line 9 "),
        (replace_line(9, '1,"1,234",3,4'), "'1,234' in line 9 .* `decimal="),
        (DECIMAL_COMMA + "1;0.5;3;4\n", "'0.5' in line 42 .* `decimal="),
        (replace_line(1, "age,,x,y"), "Column 2 .*`separator`"),
        (CLEAN + ",".join(DATA.sum().round(3).astype(str)), "line 42 .* sums"),
        (LINES[0] + ",".join(DATA.sum().astype(str)) + "\n" + "".join(LINES[1:]), "line 2 .* sums"),
        ("id,x,y\n1,40,0,5\n2,35,1,25\n3,40,2,5\n", "3 names .* 4 cells .* comma"),
        (replace_line(1, "dose,x,y"), "Column 4 .*`separator`"),
        (replace_line(1, "age,x,x,y"), "data.csv .* named 'x'"),
        (replace_line(2, "years,mg,cm,kg"), "'years' in line 2 "),
        (CLEAN + CLEAN, "'age' in line 42 "),
        (CLEAN + "Source: a survey\n", "line 42 .* 'Source: a survey'"),
        (NAMED.to_csv() + "Total,1,2,3,4\n", "data.csv .* 'Total'"),
        (NAMED.to_csv() + "Mean,1,2,3,4\nSD,1,2,3,4\n", "data.csv .* 'Mean'"),
        (NAMED.to_csv() + "Total,1,2,3,4\n,,,,\nSource: a survey,,,,\n", "data.csv .* 'Total'"),
        ('x,y,note\n1,2,a\n2,3,b\n3,5,a\n4,4,"b\n5,6,a\n', "line 5 .* quote"),
        (bytes(range(256)), "`encoding`"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_malformed_text(text, pattern):
    with pytest.raises(InputError, match=pattern):
        read_rows(write_file(text))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet", "a.xlsx"])
def test_corrupt_file(name):
    with pytest.raises(InputError, match=f"^{name} .* read"):
        read_rows(write_file(gzip.compress(CLEAN.encode())[:-30], name))


@pytest.mark.parametrize("lines_before", [0, 3000])
def test_max_line_bytes(lines_before, monkeypatch, small_blocks):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 10_000)
    with pytest.raises(InputError, match="line .* 10,000"):
        read_rows(write_file("x,y\n" + "1,2\n" * lines_before + "1" * 30_000))


def test_max_columns(monkeypatch):
    monkeypatch.setattr(limits, "MAX_COLUMNS", 3)
    with pytest.raises(InputError, match="4 columns.* 3"):
        read_rows(write_file(CLEAN))


def test_wide_file():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 9000))).add_prefix("g")
    data.to_csv("wide.tsv", sep="\t", decimal=",")
    assert_values_equal(read_rows("wide.tsv", responses="g8999"), data)


@given(
    st.lists(st.tuples(st.integers(0, len(CLEAN)), st.sampled_from([*',;"\n\r\t .-e#\0é', ""])), max_size=6)
)
def test_fuzzed_csv(edits):
    text = CLEAN
    for index, character in edits:
        text = text[:index] + character + text[index + 1 :]
    try:
        assert np.isfinite(read_rows(write_file(text)).to_numpy()).all()
    except InputError as error:
        assert "data" in str(error)
