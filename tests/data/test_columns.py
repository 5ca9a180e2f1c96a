"""Patterns, categories, transformations and arrays."""

import json
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from data.reading import assert_values_equal, collect_rows, make_sample, read_rows
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import desparse as ds
from desparse.data import DesignSpec, Selection, SiteSchema, build_array_table, merge_schemas, open_tables
from desparse.exceptions import InputError, ParameterError
from desparse.io import limits

DATA = make_sample()
X, Y = DATA.drop(columns="y"), DATA.y


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ({"covariates": "age:dose"}, "age dose y"),
        ({"covariates": ["X", "d*"]}, "dose x y"),
        ({"covariates": "*", "exclude": "dose"}, "age x y"),
        ({"responses": "x:y"}, "age dose x y"),
        ({"responses": "age", "covariates": ()}, "age"),
    ],
)
def test_patterns(options, columns):
    assert_values_equal(read_rows(DATA, **options), DATA[columns.split()])


def test_exact_name_precedence():
    data = DATA.rename(columns={"age": "dose:x", "x": "x[1]"})
    assert list(read_rows(data, covariates=["dose:x", "x[1]"])) == ["dose:x", "x[1]", "y"]


@pytest.mark.parametrize("field", ["responses", "covariates", "exclude", "categorical", "site", "cluster"])
def test_unknown_column_suggestion(field):
    with pytest.raises(InputError, match="'dosse'.*'dose'"):
        read_rows(DATA, **{field: "dosse"})


def test_shared_encoding():
    first, second = DATA[:2].assign(arm=["high", "low"]), DATA[2:4].assign(arm=["placebo", "low"])
    actual = read_rows(first, second, covariates="arm", reference={"arm": "placebo"})
    assert actual.drop(columns="y").to_dict("list") == {"arm[high]": [1, 0, 0, 0], "arm[low]": [0, 1, 0, 1]}


def test_numeric_categorical():
    actual = read_rows(DATA[:4].assign(stage=[10, 2.0, 1, 2]), covariates="stage", categorical="stage")
    assert actual.drop(columns="y").to_dict("list") == {"stage[2]": [0, 1, 0, 1], "stage[10]": [1, 0, 0, 0]}


def test_unicode_normalization():
    actual = read_rows(DATA[:3].assign(drink=["caf\u00e9", "cafe\u0301", "ale"]), covariates="drink")
    assert actual["drink[caf\u00e9]"].tolist() == [1, 1, 0]


def test_predict_encoding():
    data = X.assign(arm=["a", "b", "c", "d"] * 10)
    y = 5.0 * (data.arm == "c") + 3 * np.log(data.age) + Y / 10
    model = ds.DebiasedLasso(transforms={"age": "log"}).fit(data, y)
    encoded = pd.get_dummies(data.assign(age=np.log(data.age)), drop_first=True).to_numpy(float)
    expected = ds.DebiasedLasso().fit(encoded, y).predict(encoded)
    np.testing.assert_allclose(model.predict(data[2:3].iloc[:, ::-1]), expected[2:3])
    with pytest.raises(InputError, match="'arm'.*'e'"):
        model.predict(data.assign(arm="e"))


@pytest.mark.parametrize(
    ("column", "options", "pattern"),
    [
        ([f"p{row}" for row in range(40)], {}, "'c'.* 40 .*`exclude`"),
        ([*map(str, range(39)), "high"], {}, "'c'.*'high' in row 39"),
        (["male", "Male", "female", "female"] * 10, {}, "'Male', 'male'.*`categorical`"),
        (["male", "male.", "female", "female"] * 10, {}, "'male', 'male.'.*`categorical`"),
        (["Oslo", "oslo"] * 20, {"site": "c"}, "sites 'Oslo', 'oslo'"),
        (["a", "b"] * 20, {"responses": "c"}, "response .*'c'"),
        (["a", "b"] * 20, {"reference": {"c": "z"}}, "'c'.*'z'"),
        (np.arange(40) * 1e31, {}, "'c' .* 1e.30"),
        (np.arange(40) * 1e-40, {}, "'c' .* 1e-30"),
        (np.arange(40), {"transforms": {"c": "log"}}, "'c' is 0 in row 0 .* log1p or asinh"),
        (3 - np.arange(40), {"transforms": {"c": "log1p"}}, "'c' is -1 in row 4 .* Use asinh"),
        (np.arange(40), {"transforms": {"c": "log1p", "c*": "asinh"}}, "`transforms`.*log1p.*asinh"),
        (np.arange(40), {"transforms": {"c": "sqrt"}}, "`transforms`.*'sqrt'"),
    ],
)
def test_invalid_column(column, options, pattern):
    with pytest.raises(InputError, match=pattern):
        read_rows(DATA.assign(c=column), **options)


def test_max_levels(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LEVELS", 3)
    with pytest.raises(InputError, match="'c' .* 3 levels"):
        read_rows(DATA.assign(c=["a", "b", "c", "d"] * 10), categorical="c")


@pytest.mark.parametrize(("name", "function"), [("log", np.log), ("log1p", np.log1p), ("asinh", np.arcsinh)])
def test_transforms(name, function, small_blocks):
    DATA.to_csv("a.csv")
    np.testing.assert_allclose(
        read_rows("a.csv", transforms={"age": name}), DATA.assign(age=function(DATA.age))
    )


def test_rank_normal_per_site():
    data = DATA.assign(site=["a", "b"] * 20, x=DATA.x.mask(DATA.index == 3))
    data.to_csv("a.csv")
    ages = data.dropna().groupby("site").age
    expected = norm.ppf((ages.rank() - 3 / 8) / (ages.transform("size") + 1 / 4))
    actual = read_rows("a.csv", site="site", missing="drop", transforms={"age": "rank-normal"})
    np.testing.assert_allclose(actual.age, expected)


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.float16, np.float32, bool, object, "Int64"])
def test_dtype_promotion(kind):
    narrow = pd.DataFrame(np.random.default_rng(0).integers(0, 120, (40, 3))).astype(kind)
    np.testing.assert_array_equal(
        collect_rows([build_array_table(narrow, Y)], Selection()).iloc[:, :3], narrow
    )


def test_misaligned_inputs():
    with pytest.raises(InputError, match="index of Y"):
        build_array_table(X, Y[::-1]).get_site_schemas()
    with pytest.raises(InputError, match="Y .*39.*40"):
        build_array_table(X, Y[1:]).get_site_schemas()


def test_site_constant_centering():
    table = build_array_table(X.assign(x=np.r_[[0.1] * 20, X.x[20:]]), Y, sites=np.repeat([1, 2], 20))
    (block,) = table.get_rows(merge_schemas(table.get_site_schemas(), Selection())).map_blocks(
        lambda block: block.columns
    )
    assert not block[2, :20].any()
    np.testing.assert_allclose(block[2, 20:], X.x[20:] - X.x[20:].mean())


def compute_digest(frame):
    return open_tables(frame, Selection(responses=("y",)))[0].get_site_schemas()[0].digest


@given(st.permutations(range(40)), st.permutations(range(4)))
def test_digest_invariance(rows, columns):
    assert compute_digest(DATA.iloc[rows, columns]) == compute_digest(DATA)
    assert (compute_digest(DATA.assign(y=Y.to_numpy()[rows])) == compute_digest(DATA)) == (
        rows == sorted(rows)
    )


def test_json_round_trip():
    selection = Selection(responses=("y",), transforms={"age": "log"}, reference={"arm": "b"})
    (schema,) = open_tables(DATA.assign(arm=["a", "b"] * 20), selection)[0].get_site_schemas()
    for kind, value in (Selection, selection), (SiteSchema, schema):
        assert kind.from_dict(json.loads(json.dumps(value.to_dict()))) == value
    design = merge_schemas([schema], selection)
    assert DesignSpec.from_dict(json.loads(json.dumps(design.to_dict()))) == design


@pytest.mark.parametrize(
    ("record_type", "keys"),
    [
        (DesignSpec, "covariates responses levels references left_out transforms sources inputs empty_sites"),
        (
            SiteSchema,
            "site rows clusters covariates responses levels digest constant two_valued missing dropped "
            "ignored filled transforms unmatched inputs ones shared_clusters",
        ),
        (
            Selection,
            "responses covariates exclude site cluster missing transforms categorical reference identifier "
            "samples_as_columns sheet separator decimal encoding",
        ),
    ],
)
def test_stored_keys(record_type, keys):
    assert list(record_type.get_stored_fields()) == keys.split()
    stored_fields = [field.name for field in fields(record_type) if field.name != "groups"]
    assert list(record_type.get_stored_fields().values()) == stored_fields


def test_omitted_keys():
    stored = SiteSchema("a", 0, 0, (), ("y",), {}, "").to_dict()
    assert list(stored) == list(SiteSchema.get_stored_fields())[:-2]
    assert list(Selection(groups="arm").to_dict()) == list(Selection.get_stored_fields())


@pytest.mark.parametrize("parameter", ["missing", "decimal", "separator", "encoding"])
def test_invalid_option(parameter):
    with pytest.raises(ParameterError, match="'invalid'") as caught:
        Selection(**{parameter: "invalid"})
    assert caught.value.parameters == [parameter]


@pytest.mark.parametrize("center", [None, np.arange(4.0)])
def test_block_centers(center):
    table = build_array_table(X, Y, sites=np.tile([1, 2], 20))
    (block,) = table.get_rows(merge_schemas(table.get_site_schemas(), Selection())).map_blocks(
        lambda b: b, center
    )
    np.testing.assert_allclose(block.columns.T + block.centers[block.sites], DATA, atol=1e-12)
