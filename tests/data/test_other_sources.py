"""Parquet, workbooks, data frames, and joined, concatenated or transposed sources."""

import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.reading import assert_values_equal, make_sample, read_rows

from desparse.data import Selection, merge_schemas, open_tables
from desparse.exceptions import InputError

DATA = make_sample()
NAMED = DATA.set_axis([f"s{row}" for row in range(len(DATA))])
SITES = np.repeat(["a", "b"], 20)


@pytest.mark.parametrize("frame", [DATA, NAMED, NAMED.rename_axis("patient"), DATA[DATA.age > 40]])
def test_frame_index_ignored(frame):
    frame.to_parquet("a.parquet")
    assert_values_equal(read_rows("a.parquet"), frame)
    assert_values_equal(read_rows(frame), frame)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_polars_and_arrow(convert):
    assert_values_equal(read_rows(convert(DATA)), DATA)


def test_parquet_dtypes():
    columns = {
        "large": pa.array([2**24 + 1, 2, None], pa.int32()),
        "single": pa.array([0.5, 1, 2], pa.float32()),
        "flag": [True, False, True],
        "money": [Decimal("1.25"), Decimal("2.50"), Decimal("0.00")],
        "typed": ["1.5", "2", "3"],
        "arm": pa.array(["b", "a", "b"]).dictionary_encode(),
        "y": pa.array([200, 1, 2], pa.uint8()),
    }
    pq.write_table(pa.table(columns), "a.parquet")
    actual = read_rows("a.parquet", missing="drop").to_numpy().tolist()
    assert actual == [[2**24 + 1, 0.5, 1, 1.25, 1.5, 1, 200], [2, 1, 0, 2.5, 2, 0, 1]]


def test_nested_column():
    DATA.assign(tags=[[1, 2]] * len(DATA)).to_parquet("a.parquet")
    with pytest.raises(InputError, match="'tags' .*`exclude`"):
        read_rows("a.parquet")
    assert_values_equal(read_rows("a.parquet", exclude="tags"), DATA)


def test_parquet_directory():
    Path("north/_temporary").mkdir(parents=True)
    DATA[:15].to_parquet("north/part-2.parquet")
    DATA[15:].iloc[:, ::-1].to_parquet("north/part-10.parquet")
    DATA[:0].to_parquet("north/part-11.parquet")
    DATA.to_parquet("north/_temporary/part-0.parquet")
    actual = read_rows("north")
    assert_values_equal(actual, DATA)
    assert set(actual.index) == {"north"}


def test_hive_partitions():
    DATA.assign(site=np.repeat(["a b", "c/d"], 20)).to_parquet("all", partition_cols=["site"])
    actual = read_rows("all", site="site")
    assert_values_equal(actual, DATA)
    assert actual.index.tolist() == ["a b"] * 20 + ["c/d"] * 20


def test_site_across_files():
    data = DATA.assign(site=np.tile(["a", "b"], 20))
    data[:25].to_csv("one.csv", index=False)
    data[25:].rename(columns=str.upper).to_parquet("two.parquet")
    actual = read_rows("one.csv", "two.parquet", site="site")
    assert_values_equal(actual, DATA)
    assert actual.index.tolist() == data.site.tolist()


@pytest.mark.parametrize("site", [None, "site"])
@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        (lambda frame: frame[::-1].iloc[:, ::-1], "one.* and .*two.* same rows"),
        (lambda frame: frame.drop(columns="x"), r"two.* 'x'.*`exclude`"),
        (lambda frame: frame.assign(extra=frame.x**2), r"one.* 'extra'.*`exclude`"),
        (lambda frame: frame.assign(age=np.where(frame.age > 50, "old", "young")), "'age' .*text"),
    ],
)
def test_incompatible_files(change, pattern, site):
    data = DATA.assign(site=SITES)
    data.to_csv("one.csv", index=False)
    change(data).to_parquet("two.parquet")
    with pytest.raises(InputError, match=pattern):
        read_rows("one.csv", "two.parquet", site=site, exclude=() if site else "site")


def test_invalid_source():
    Path("empty").mkdir()
    Path("a.rds").touch()
    os.mkfifo("pipe")
    for source, pattern in [
        ("absent.csv", "no file absent.csv"),
        ("empty", "empty .* Parquet"),
        ("a.rds", "a.rds .* CSV"),
        ("pipe", "pipe .* device"),
        (np.eye(3), "ndarray.* fit"),
    ]:
        with pytest.raises(InputError, match=pattern):
            read_rows(source)


def test_workbook_header_detection():
    with pd.ExcelWriter("a.xlsx") as book:
        pd.DataFrame({"Read me": ["Doses are in mg."]}).to_excel(book, sheet_name="notes", index=False)
        DATA.to_excel(book, sheet_name="data", index=False, startrow=3, startcol=1)
        book.sheets["data"]["B2"] = "Trial 7"
    assert_values_equal(read_rows("a.xlsx"), DATA)


def test_workbook_error_location():
    DATA.astype(object).replace({DATA.x[5]: "oops"}).to_excel("a.xlsx", index=False, startrow=3, startcol=2)
    with pytest.raises(InputError, match="'oops' in row 10 of a.xlsx"):
        read_rows("a.xlsx")


def test_sheet_selection():
    with pd.ExcelWriter("a.xlsx") as book:
        make_sample(seed=1).to_excel(book, sheet_name="2023")
        DATA.to_excel(book, sheet_name="2024")
    with pytest.raises(InputError, match="'2023', '2024'.*`sheet`"):
        read_rows("a.xlsx")
    assert_values_equal(read_rows("a.xlsx", sheet="2024"), DATA)


@pytest.mark.parametrize("decimal", [None, ","])
def test_workbook_decimal_comma(decimal):
    pd.DataFrame({"x": ["0,5", "1,234"], "y": [1.234, 1e-7]}).to_excel("a.xlsx", index=False)
    assert read_rows("a.xlsx", decimal=decimal).to_numpy().tolist() == [[0.5, 1.234], [1.234, 1e-7]]


def write_join_files(covariates=NAMED, responses=NAMED):
    covariates.drop(columns="y").to_csv("x.csv", index_label="id")
    responses[["y"]].sample(frac=1, random_state=0).reset_index(names="ID").to_parquet("y.parquet")
    return "x.csv", "y.parquet"


def test_join_on_identifier():
    assert_values_equal(read_rows(write_join_files(), identifier="id"), DATA)


def test_join_on_row_names():
    assert_values_equal(read_rows((NAMED.drop(columns="y"), NAMED[["y"]][::-1])), DATA)


def test_join_unmatched_samples():
    files = write_join_files(NAMED[1:], NAMED[:-1])
    with pytest.raises(InputError, match="x.csv .* 's0'"):
        read_rows(files, identifier="id")
    assert_values_equal(read_rows(files, identifier="id", missing="drop"), DATA[1:-1])


def test_join_shared_column():
    left, right = NAMED.drop(columns="y").assign(site=SITES), NAMED[["y"]].assign(Site=SITES)[::-1]
    assert read_rows((left, right), site="site").index.tolist() == SITES.tolist()
    with pytest.raises(InputError, match="'site' for 's0'"):
        read_rows((left, right.assign(Site=SITES)), site="site")


def test_invalid_join_keys():
    with pytest.raises(InputError, match="x.csv .* 's1'"):
        read_rows(write_join_files(NAMED.rename({"s2": "s1"})), identifier="id")
    with pytest.raises(InputError, match="y.parquet .* 'S0'"):
        read_rows(write_join_files(NAMED.rename(str.upper)), identifier="id", missing="drop")
    with pytest.raises(InputError, match="x.csv.*`identifier`"):
        read_rows(write_join_files())
    DATA.drop(columns="y").to_csv("x.csv")
    DATA[["y"]].to_csv("y.csv")
    with pytest.raises(InputError, match="row names of x.csv.*`identifier`"):
        read_rows(("x.csv", "y.csv"))


@pytest.mark.parametrize("sources", [["all.csv"], ["all.parquet"], ["first.csv", "second.csv"], None])
def test_duplicate_samples(sources, small_blocks):
    data = DATA.assign(id=np.tile(range(20), 2), site=np.repeat(["a", "b"], 20))

    def write_sources(rows):
        rows.to_csv("all.csv", index=False)
        rows.to_parquet("all.parquet", index=False)
        rows[:30].to_csv("first.csv", index=False)
        rows[30:].to_csv("second.csv", index=False)
        return sources or [rows]

    assert_values_equal(read_rows(*write_sources(data), identifier="id", site="site"), DATA)
    duplicated = pd.concat([data, data[3:5]], ignore_index=True)
    with pytest.raises(InputError, match=r"sample '3', in \w+ [345] .* 2 row.*`clusters`"):
        read_rows(*write_sources(duplicated), identifier="id", site="site")
    duplicated["id"] = duplicated["site"] + duplicated["id"].astype(str)
    assert len(read_rows(*write_sources(duplicated), identifier="id", site="site", cluster="id")) == 42


def test_missing_and_summary_identifiers():
    names = [f"s{row}" for row in range(38)]
    assert_values_equal(read_rows(DATA.assign(id=[None, None, *names]), identifier="id"), DATA)
    with pytest.raises(InputError, match="'Mean' .* summary"):
        read_rows(DATA.assign(id=["Mean", "s", *names]), identifier="id")


def test_unknown_identifier():
    with pytest.raises(InputError, match="`identifier` .*'patient'"):
        read_rows(DATA.assign(patient_id=range(40)), identifier="patient")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "excel"])
@pytest.mark.parametrize("index_name", [None, "gene"])
def test_samples_as_columns(suffix, index_name):
    name = "a." + suffix.replace("excel", "xlsx")
    getattr(NAMED.T.rename_axis(index_name), f"to_{suffix}")(name)
    assert_values_equal(read_rows(name, samples_as_columns=True), DATA)


def test_transposed_text_rows():
    NAMED.assign(site=SITES, sex=["f", "m"] * 20).T.to_csv("a.csv")
    actual = read_rows("a.csv", samples_as_columns=True, site="site")
    assert_values_equal(actual.drop(columns="sex[m]"), DATA)
    assert actual["sex[m]"].tolist() == [0, 1] * 20
    assert actual.index.tolist() == SITES.tolist()


@pytest.mark.parametrize("suffix", ["csv", "parquet", "excel"])
def test_transposed_text_annotations(suffix):
    name = "a." + suffix.replace("excel", "xlsx")
    getattr(NAMED.T.assign(Symbol=["AGE", "DOS", None, "Y"], Length=1200), f"to_{suffix}")(name)
    assert_values_equal(read_rows(name, samples_as_columns=True, exclude="Length"), DATA)
    (table,) = open_tables([name], Selection("y", samples_as_columns=True, exclude="Length"))
    assert {"Symbol", "Length"} < table.get_site_schemas()[0].ignored.keys()


@pytest.mark.parametrize("column", ["Length", "Entrez_Gene_Id", "Chr", "chromStart", "gene_end"])
def test_transposed_numeric_annotations(column):
    NAMED.T.assign(**{column: [1200, 860, 15, 3]}).to_csv("a.csv")
    with pytest.raises(InputError, match=f"'{column}'.* annotations"):
        read_rows("a.csv", samples_as_columns=True)


def test_transposed_text_only_sample():
    data = NAMED.assign(sex=["f", "m"] * 20)
    data.iloc[3, :4] = np.nan
    data.T.to_csv("a.csv")
    with pytest.raises(InputError, match="4 missing .* sample 's3'"):
        read_rows("a.csv", samples_as_columns=True)


def test_transposed_summaries():
    NAMED.assign(total=1.5).T.to_csv("a.csv")
    assert_values_equal(read_rows("a.csv", samples_as_columns=True), DATA)
    assert (read_rows("a.csv", samples_as_columns=True, responses="total").total == 1.5).all()
    NAMED.T.assign(Mean=NAMED.mean()).to_csv("b.csv")
    with pytest.raises(InputError, match="'Mean'.* summaries"):
        read_rows("b.csv", samples_as_columns=True)


def test_transposed_empty_row():
    Path("a.csv").write_text(NAMED.assign(sex=["f", "m"] * 20).T.to_csv() + "," * 40 + "\n")
    assert_values_equal(read_rows("a.csv", samples_as_columns=True, exclude="sex"), DATA)


def test_transposed_ambiguous_decimal():
    Path("a.csv").write_text("gene;a;b;c\nx;1.234;2.500;980\ny;1;2;3\n")
    with pytest.raises(InputError, match="'1.234' in sample 'a' .* `decimal="):
        read_rows("a.csv", samples_as_columns=True)
    assert read_rows("a.csv", samples_as_columns=True, decimal=",").x.tolist() == [1234, 2500, 980]


@pytest.mark.parametrize("column", [pd.to_timedelta(np.arange(40) % 9, "D"), ["0,5", "1,5"] * 20])
def test_unconvertible_typed_column(column):
    DATA.assign(stay=column).to_parquet("a.parquet")
    for source in ("a.parquet", DATA.assign(stay=column)):
        with pytest.raises(InputError, match="'stay' .* numbers"):
            read_rows(source)


def test_transposed_numeric_first_column():
    NAMED.T.reset_index().iloc[:, ::-1].to_csv("a.csv", index=False)
    with pytest.raises(InputError, match="a.csv, 's39'.*`samples_as_columns`"):
        read_rows("a.csv", samples_as_columns=True)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "excel"])
def test_non_utf8_file_name(suffix):
    name = "a." + suffix.replace("excel", "xlsx")
    getattr(DATA, f"to_{suffix}")(name)
    try:
        actual = read_rows(Path(name).rename("m\udcfc" + name))
    except OSError:
        pytest.skip("this file system accepts only UTF-8 names")
    assert_values_equal(actual, DATA)
    assert set(actual.index) == {"m\\xfca"}


def test_join_transposed_source():
    NAMED[["y"]].to_csv("clinical.csv", index_label="sample")
    NAMED.drop(columns="y")[::-1].T.to_csv("genes.tsv", sep="\t")
    assert_values_equal(
        read_rows(("clinical.csv", "genes.tsv"), identifier="sample", samples_as_columns="*.tsv"), DATA
    )


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("tcga.parquet", {"responses": "hsa-*", "site": "cancer_type"}, (32, 9046, 611, 385)),
        ("sachs.csv", {"responses": "raf:jnk", "site": "condition"}, (9, 7466, 9, 11)),
        ("blogfeedback.parquet", {"responses": "V281", "site": "basetime"}, (60, 7624, 280, 1)),
        ("mice_eqtl.csv", {"responses": "14*"}, (1, 60, 145, 83)),
        ("riboflavin.parquet", {"responses": "y", "exclude": "sample"}, (1, 71, 4088, 1)),
        (
            "communities_crime.csv",
            {"responses": "ViolentCrimesPerPop", "covariates": "population:PolicBudgPerPop"}
            | {"site": "state", "missing": "drop"},
            (48, 319, 124, 1),
        ),
    ],
)
def test_public_datasets(real_data, name, options, shape):
    selection = Selection(**options)
    (table,) = open_tables([real_data / name], selection)
    design = merge_schemas(table.get_site_schemas(), selection)
    rows = table.get_rows(design)
    assert (
        len(table.get_site_schemas()),
        rows.row_counts.sum(),
        len(design.covariates),
        len(design.responses),
    ) == shape
    expected = (pd.read_csv if name.endswith("csv") else pd.read_parquet)(real_data / name)
    means = expected[list(design.column_indices)].dropna().mean()
    np.testing.assert_allclose(rows.row_counts @ rows.means / shape[1], means, atol=1e-12)
