"""The saved form of a fit: estimates and settings, with no pickle and no rows.

Every later release must read what is written here, so the keys are explicit. docs/analysis.md describes
them. A change that an older reader would misread needs a new `FORMAT_VERSION`.
"""

from functools import partial
from typing import Any

import numpy as np

from desparse import __version__
from desparse.data import DesignSpec
from desparse.exceptions import InputError
from desparse.protocol.archive import pack_archive, unpack_archive
from desparse.results.fit_result import FitResult
from desparse.results.inference import Inference
from desparse.results.network import get_inference_class

FORMAT = "desparse fit"
FORMAT_VERSION = 2

# Each stored key, and the attribute that holds its value unchanged.
_RESULT_ATTRIBUTES = {
    "model": "model",
    "settings": "settings",
    "coef": "coef",
    "intercept": "intercept",
    "diagnostics": "diagnostics",
    "precision": "precision",
    "thresholded_coef": "thresholded_coef",
    "tests": "tests",
    "single_response": "single_response",
}
_INFERENCE_ATTRIBUTES = {
    "kind": "kind",
    "estimate": "estimate",
    "std_error": "std_error",
    "df": "df",
    "projection": "projection",
    "listed": "listed",
    "tested": "tested",
    "converged": "converged",
    "partial_correlation": "partial_correlation",
    "correlation_ratio": "correlation_ratio",
}
_FORMAT_1_CODES = {
    "Sites set aside for having too few rows": "excluded_sites",
    "not estimable: an exact combination of": "collinear_covariates",
    "exact fit: an exact combination of": "collinear_responses",
}


def serialize_result(result: FitResult) -> bytes:
    tree: dict[str, Any] = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": __version__}
    tree |= {key: getattr(result, attribute) for key, attribute in _RESULT_ATTRIBUTES.items()}
    tree["layout"] = result.layout.to_dict()
    tree["coefficients"] = _serialize_inference(result.coefficients)
    tree["edges"] = result.edges and _serialize_inference(result.edges)
    tree["difference"] = result.difference and _serialize_inference(result.difference)
    for key, sites in (("site_coefficients", result.site_coefficients), ("site_edges", result.site_edges)):
        tree[key] = {site: _serialize_inference(inference) for site, inference in sites.items()}
    return pack_archive(tree)


def deserialize_result(data: bytes, name: str = "The file") -> FitResult:
    """The fit that `serialize_result` stored, bit for bit. `name` identifies `data` in errors."""
    tree = unpack_archive(data, name)
    if not isinstance(tree, dict) or tree.get("format") != FORMAT:
        raise InputError(f"{name} is not a saved fit. Pass a file that an estimator's save() wrote.")
    try:
        if tree["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{name} has format version {tree['format_version']}, from desparse "
                f"{tree.get('written_by')}. This is desparse {__version__}, which reads up to version "
                f"{FORMAT_VERSION}. Upgrade desparse."
            )
        return _build_result(_migrate_format_1(tree) if tree["format_version"] == 1 else tree)
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"{name} is an incomplete saved fit. Obtain a new copy.") from error


def _migrate_format_1(tree: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has no reason codes, and normal p-values: Student's with infinite degrees of freedom."""
    local_fits = *tree["site_coefficients"].values(), *tree["site_edges"].values()
    for stored in filter(None, (tree["coefficients"], tree["edges"], *local_fits)):
        stored |= {"df": np.where(np.isnan(stored["std_error"]), np.nan, np.inf), "projection": None}
    for test in tree["tests"]:
        test["denominator_df"] = test.pop("student_df", np.nan) or np.inf
    diagnostics = tree["diagnostics"]
    diagnostics["note_codes"] = [_get_format_1_code(note) for note in diagnostics["notes"]]
    diagnostics["set_aside_codes"] = {
        column: _get_format_1_code(reason)
        for column, reason in diagnostics["set_aside"].items()
        if column not in tree["layout"]["left_out"]
    }
    return tree | {"difference": None}


def _get_format_1_code(sentence: str) -> str:
    return next((code for prefix, code in _FORMAT_1_CODES.items() if sentence.startswith(prefix)), "unknown")


def _build_result(tree: dict[str, Any]) -> FitResult:
    design = DesignSpec.from_dict(tree["layout"])
    deserialize = partial(_deserialize_inference, design=design)
    return FitResult(
        layout=design,
        coefficients=deserialize(tree["coefficients"]),
        edges=tree["edges"] and deserialize(tree["edges"]),
        difference=tree["difference"] and deserialize(tree["difference"]),
        site_coefficients={site: deserialize(stored) for site, stored in tree["site_coefficients"].items()},
        site_edges={site: deserialize(stored) for site, stored in tree["site_edges"].items()},
        **{attribute: tree[key] for key, attribute in _RESULT_ATTRIBUTES.items()},
    )


def _serialize_inference(inference: Inference) -> dict[str, Any]:
    """The names are stored with the design, and the notes are dictionary-encoded."""
    notes = inference.note.ravel().tolist()
    codes = {note: code for code, note in enumerate(dict.fromkeys(notes))}
    encoded = np.fromiter(map(codes.get, notes), np.min_scalar_type(len(codes)), len(notes))
    stored = {key: getattr(inference, attribute) for key, attribute in _INFERENCE_ATTRIBUTES.items()}
    return stored | {"notes": list(codes), "note_codes": encoded.reshape(inference.note.shape)}


def _deserialize_inference(stored: dict[str, Any], design: DesignSpec) -> Inference:
    return get_inference_class(stored["kind"], stored["projection"])(
        note=np.array(stored["notes"], object)[stored["note_codes"]],
        row_names=design.responses,
        column_names=design.covariates if stored["kind"] == "coefficients" else design.responses,
        **{attribute: stored[key] for key, attribute in _INFERENCE_ATTRIBUTES.items()},
    )
