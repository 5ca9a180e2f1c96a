"""The sentences for the estimation's reason codes."""

from collections.abc import Sequence

from desparse.estimation.reasons import Reason

_MAX_NAMES = 20
_SENTENCES = {
    "constant": "not estimable: constant",
    "constant_within_sites": "not estimable: constant within every site",
    "collinear_covariates": "not estimable: an exact combination of",
    "no_residual_df": "not estimable: the fit leaves no residual degrees of freedom",
    "few_rows": "not estimable: the effective sample size is under 2.5 rows or clusters",
    "binary_response": "not estimable: the loss does not suit a binary response",
    "exact_fit": "exact fit: the covariates give this response exactly",
    "exact_fit_of_active_rows": "exact fit: the covariates give this response exactly, but for outliers",
    "collinear_responses": "exact fit: an exact combination of",
    "suppressed": "set aside: so few rows differ from the rest that its aggregates would disclose them",
}


def format_columns(columns: Sequence[int], names: Sequence[str]) -> str:
    suffix = f" and {len(columns) - _MAX_NAMES} more" if len(columns) > _MAX_NAMES else ""
    return ", ".join(names[column] for column in columns[:_MAX_NAMES]) + suffix


def format_reason(reason: Reason, names: Sequence[str]) -> str:
    """`names` are those of the covariates and then the responses."""
    location = "(at the centre)" if reason.at_lead_site else ""
    return " ".join(filter(None, [_SENTENCES[reason.code], format_columns(reason.columns, names), location]))
