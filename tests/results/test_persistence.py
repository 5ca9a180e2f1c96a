import dataclasses
import io
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from cases import get_inferences, make_study, parametrize_methods
from scipy import special
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import desparse as ds
from desparse.protocol.archive import pack_archive, unpack_archive
from desparse.report.summary import format_summary
from desparse.results.persistence import FORMAT_VERSION, deserialize_result

STORED = Path(__file__).parent / "stored"
MAKE = runpy.run_path(str(STORED / "make.py"))


def to_bitwise_tree(value):
    """A tree in which equality is that of every bit, NaN included."""
    if dataclasses.is_dataclass(value):
        return {
            field.name: to_bitwise_tree(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    if isinstance(value, dict):
        return [(key, to_bitwise_tree(item)) for key, item in value.items()]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist() if value.dtype == object else value.tobytes()
    if isinstance(value, list | tuple):
        return [to_bitwise_tree(item) for item in value]
    return value.hex() if isinstance(value, float) else value


def save_and_load(fit, directory):
    fit.save(directory / "fit")
    return ds.load(directory / "fit")


@parametrize_methods()
def test_round_trip(make, tmp_path):
    data = make_study()
    data.X["constant"] = 1.0
    fit = data.fit(make, keep_sites=True, tests={"pair": ["x0", "x1"], "contrast": {0: 1, 10: -1}})
    loaded = save_and_load(fit, tmp_path)
    assert type(loaded) is type(fit)
    assert loaded.get_params() == fit.get_params()
    assert to_bitwise_tree(loaded.result_) == to_bitwise_tree(fit.result_)
    assert to_bitwise_tree(loaded.predict(data.X)) == to_bitwise_tree(fit.predict(data.X))
    assert loaded.summary() == fit.summary()


def test_round_trip_all_fields(tmp_path):
    for fit in MAKE["build_fits"]().values():
        loaded = save_and_load(fit, tmp_path)
        assert to_bitwise_tree(loaded.result_) == to_bitwise_tree(fit.result_)
        assert clone(loaded).get_params() == fit.get_params()


@pytest.mark.parametrize("model", ["graph", "huber", "lasso"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_formats(version, model, tmp_path):
    path = STORED / f"format{version}-{model}.npz"
    fit, expected = ds.load(path), json.loads(path.with_suffix(".json").read_text())
    shown = MAKE["describe_fit"](fit)
    assert to_bitwise_tree(shown["exact"]) == to_bitwise_tree(expected["exact"])
    assert shown["prediction"] == pytest.approx(expected["prediction"], rel=1e-12)
    fit.report(tmp_path / "report.html")
    assert "90 rows at 2 sites" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("model", ["graph", "huber", "lasso"])
def test_format_1_normal_inference(model, tmp_path):
    fit = ds.load(STORED / f"format1-{model}.npz")
    for loaded in (fit, save_and_load(fit, tmp_path)):
        for inference in get_inferences(loaded):
            z = inference.estimate / inference.std_error
            np.testing.assert_array_equal(inference.p_value, 2 * special.ndtr(-np.abs(z)))
            np.testing.assert_array_equal(
                inference.conf_int()[1], inference.estimate + special.ndtri(0.975) * inference.std_error
            )


def test_format_1_reason_codes():
    tree = unpack_archive((STORED / "format1-lasso.npz").read_bytes())
    tree["diagnostics"]["notes"] = ["Sites set aside for having too few rows: 'east'.", "Another note."]
    tree["diagnostics"]["sites"]["east"] = tree["diagnostics"]["sites"]["north"] | {"excluded": "too small"}
    tree["diagnostics"]["set_aside"] |= {
        "a": "not estimable: an exact combination of b",
        "b": "not estimable: an exact combination of a",
        "y": "exact fit: an exact combination of a",
    }
    summary = format_summary(deserialize_result(pack_archive(tree)))
    assert summary.count("'east'") == 1 and "Another note." in summary
    assert "Columns 'a', 'b': not estimable: an exact combination of other columns." in summary
    assert "Column 'y': exact fit: an exact combination of other columns." in summary
    assert "Column 'constant': " in summary


def test_no_pickle_and_constant_size(tmp_path):
    sizes = []
    for row_count in (100, 5000):
        make_study(sizes=(row_count, row_count)).fit(ds.ConditionalGraph, keep_sites=True).save(
            tmp_path / "fit.npz"
        )
        with np.load(tmp_path / "fit.npz", allow_pickle=False) as arrays:
            sizes.append([array.shape for name, array in arrays.items() if name != "tree"])
            assert len(arrays["tree"]) < 10_000
    assert sizes[0] == sizes[1]


def test_corrupted_byte():
    array = np.arange(2000.0)
    data = pack_archive({"array": array})
    for index in [*range(250), 8000, *range(len(data) - 450, len(data))]:
        damaged = bytearray(data)
        damaged[index] ^= 3  # Makes 2000 into 1000, in the array's header.
        try:
            tree = unpack_archive(bytes(damaged))
        except ds.InputError:
            continue
        assert to_bitwise_tree(tree) == to_bitwise_tree({"array": array})


def test_invalid_files(tmp_path):
    data = (STORED / "format1-graph.npz").read_bytes()
    tree = unpack_archive(data)
    np.savez(pickled := io.BytesIO(), tree=np.array([{}], object))
    np.save(single := io.BytesIO(), np.arange(3))
    unreadable = b"", b"a,b\n1,2\n", data[:-100], pickled.getvalue(), single.getvalue()
    for content, message in [
        *((content, "file' .*(damaged|corrupt|desparse)") for content in unreadable),
        (pack_archive({"kind": "answer"}), "not a saved fit"),
        (pack_archive(tree | {"format_version": FORMAT_VERSION + 1}), "Upgrade desparse"),
        (pack_archive({key: value for key, value in tree.items() if key != "coef"}), "incomplete"),
    ]:
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(ds.InputError, match=message):
            ds.load(tmp_path / "file")


def test_save_unfitted(tmp_path):
    (tmp_path / "fit.npz").write_text("earlier")
    with pytest.raises(NotFittedError):
        ds.DebiasedLasso().save(tmp_path / "fit.npz")
    assert (tmp_path / "fit.npz").read_text() == "earlier"
