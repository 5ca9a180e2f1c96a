"""The methods paragraph of the report, written for use in a paper."""

import numpy as np

from desparse import __version__
from desparse.exceptions import format_names
from desparse.report.findings import FitSummary
from desparse.report.formatting import ADJUSTMENT_NAMES, format_percent, group_by_value
from desparse.results import FitResult
from desparse.results.inference import check_error_rate
from desparse.strategies.registry import get_strategy

REFERENCES = {
    "Janková and van de Geer, 2015": (
        "Janková, J. and van de Geer, S. (2015). Confidence intervals for high-dimensional inverse "
        "covariance estimation. Electronic Journal of Statistics 9, 1205-1229."
    ),
    "Ma et al., 2025": (
        "Ma, W., Gao, J., Wang, L. and Lian, H. (2025). Sparse and debiased adaptive Huber regression in "
        "distributed data: aggregated and communication-efficient approaches. Statistica Sinica 35(4)."
    ),
    "Nezakati and Pircalabelu, 2024": (
        "Nezakati, E. and Pircalabelu, E. (2024). Estimation and inference in sparse multivariate "
        "regression and conditional Gaussian graphical models under an unbalanced distributed setting. "
        "Electronic Journal of Statistics."
    ),
    "van de Geer et al., 2014": (
        "van de Geer, S., Bühlmann, P., Ritov, Y. and Dezeure, R. (2014). On asymptotically optimal "
        "confidence regions and tests for high-dimensional models. The Annals of Statistics 42, 1166-1202."
    ),
}
_LEAST_SQUARES_MODELS = ("lasso", "graph")
_INTERCEPTS = {
    True: "Each site had its own unpenalised intercept.",
    "common": "All rows shared one unpenalised intercept.",
    False: "There was no intercept.",
}
_DIFFERENCES = {
    True: "Each group's partial correlations were estimated from its own inverse covariance, and compared.",
    False: "The groups were compared by the correlations of their residuals under one precision matrix.",
}


def describe_methods(summary: FitSummary) -> str:
    """Its citations are the keys of `REFERENCES`."""
    sentences = [
        f"The data were {summary.data_description}, analysed with desparse {__version__}.",
        *_describe_preprocessing(summary),
        *_describe_model(summary),
        *_describe_sites(summary),
        _describe_standard_errors(summary),
        _describe_tests(summary),
    ]
    return " ".join(filter(None, sentences))


def _describe_preprocessing(summary: FitSummary) -> list[str]:
    design, sites, sentences = summary.result.layout, summary.sites.values(), []
    for kind, names in group_by_value(design.transforms).items():
        sentences.append(f"The {kind} transformation was applied to {format_names(names, 4)}.")
    if design.references:
        references = format_names(f"{name}: {level}" for name, level in design.references.items())
        sentences.append(f"Categories were coded as indicators, against the reference levels {references}.")
    if any(site["dropped"] for site in sites):
        sentences.append("Rows with missing values were dropped.")
    if any(site["filled"] for site in sites):
        sentences.append("Missing values of covariates were replaced by the site's mean.")
    return sentences


def _describe_model(summary: FitSummary) -> list[str]:
    result, settings, sentences = summary.result, summary.result.settings, []
    if result.layout.covariates:
        sentences += [_describe_slopes(result), *summary.tau_sentences]
    if result.edges is not None:
        sentences += _describe_edges(result)
    if result.difference is not None:
        sentences += [summary.group_sentence, _DIFFERENCES[result.difference.projection == "exact"]]
    if settings.get("adjust_for") is not None:
        sentences.append("Adjustment covariates were never penalised, and are outside the family of tests.")
    alphas = {name: value for name, value in settings.items() if name.endswith("alpha")}
    explicit = [f"{name} = {value}" for name, value in alphas.items() if value is not None]
    penalties = f"given ({', '.join(explicit)}) or automatic" if explicit else "set by the automatic rule"
    scale = "on standardised columns" if settings.get("standardize", True) else "in the columns' own units"
    refit = ", and each selected model was refitted without its penalty" if settings.get("refit") else ""
    return [*sentences, f"The sparse fit's penalties were {penalties}, {scale}{refit}."]


def _describe_slopes(result: FitResult) -> str:
    projection = result.coefficients.projection
    if result.model in _LEAST_SQUARES_MODELS:
        estimator, citation = "least squares", " (Nezakati and Pircalabelu, 2024)"
        debiased = (
            "Each response was regressed on the covariates by the lasso, and the coefficients were debiased "
            "with nodewise regressions (van de Geer et al., 2014; Nezakati and Pircalabelu, 2024)."
        )
    else:
        is_huber = result.model == "huber"
        estimator = "Huber regression" if is_huber else f"{result.model} regression"
        citation = " (Ma et al., 2025)" if is_huber else ""
        debiased = (
            f"Slopes were estimated by {estimator} with a lasso penalty, and debiased through "
            f"decorrelated scores{citation}."
        )
    if projection == "exact" and result.settings["method"] != "shared":
        return (
            f"Slopes and their intervals were estimated by {estimator} on all covariates, without a penalty. "
            f"A lasso gave a sparse fit for prediction{citation}."
        )
    return debiased + (" Supports were completed by forward selection." if projection == "selected" else "")


def _describe_edges(result: FitResult) -> list[str]:
    projection = result.diagnostics["fit"].get("edge_projection")
    nodes = "residuals" if result.layout.covariates else "responses"
    if projection == "exact":
        return [
            f"The partial correlations of the {nodes} were estimated from their inverse covariance, "
            "without a penalty."
        ]
    if projection == "selected":
        return [
            f"The partial correlation of each pair of {nodes} was estimated given their neighbours in a "
            "graphical lasso, completed by forward selection, and the others' leading principal components."
        ]
    sentences = [
        f"The precision matrix of the {nodes} was estimated by the graphical lasso and debiased "
        "(Janková and van de Geer, 2015; Nezakati and Pircalabelu, 2024). Its entries are shown as "
        "partial correlations."
    ]
    if result.diagnostics["fit"].get("dense_graph", {}).get("removed"):  # in a fit of format 1
        sentences.append(
            "That estimate failed a check on its sparsity, so the edges' intervals and tests are those "
            "of the unpenalised inverse of the covariance, corrected for its bias."
        )
    return sentences


def _describe_sites(summary: FitSummary) -> list[str]:
    result, intercept = summary.result, summary.result.settings.get("fit_intercept")
    if len(summary.sites) < 2:
        return [_INTERCEPTS.get(intercept and "common", "")]
    sentences = [get_strategy(result.model, result.settings["method"]).description]
    if sites := sorted({site for _, site in summary.constant_responses}):
        graph_clause = f", and the graph excluded {format_names(sites)}" if summary.edges else ""
        sentences.append(f"A site had no weight for a response that was constant there{graph_clause}.")
    if any(check.get("removed") for check in result.diagnostics["fit"].get("leftover_bias", {}).values()):
        fit = "fit of the summed cross-products" if result.model in _LEAST_SQUARES_MODELS else "pooled fit"
        sentences.append(f"Where that average was found to be biased, the {fit} replaced it.")
    within_sites = "within_site_slopes" in result.diagnostics["note_codes"]
    sentences.append(_INTERCEPTS.get(within_sites or intercept, ""))
    if len(result.site_coefficients) > 1:
        sentences.append(
            "The sites' own estimates were compared by Cochran's Q, and their random-effects mean has "
            "Paule and Mandel's variance between sites and Hartung and Knapp's interval."
        )
    return sentences


def _describe_standard_errors(summary: FitSummary) -> str:
    result = summary.result
    kinds = {"robust": "the larger of the sandwich and the model-based estimate", "model": "model-based"}
    if result.model == "huber":
        kinds["printed"] = "the plain sandwich"
    elif result.model in _LEAST_SQUARES_MODELS:
        kinds["printed"] = "model-based, combined as in the paper"
    variance = result.settings.get("variance", "robust")
    clustered = any(site["clusters"] for site in summary.sites.values())
    within = ", with scores summed within clusters" if clustered else ""
    student = any(np.isfinite(ranking.inference.df).any() for ranking in summary.rankings)
    student_name = "Student's t distribution, with Satterthwaite's degrees of freedom"
    return (
        f"Each standard error was {kinds.get(variance, f'of the type {variance!r}')}{within}. "
        f"Intervals and tests used {student_name if student else 'the normal distribution'}."
    )


def _describe_tests(summary: FitSummary) -> str:
    rate, adjust = format_percent(check_error_rate(summary.level)), summary.adjust
    intervals = f"Intervals have level {format_percent(summary.level)} each."
    if adjust == "none":
        return f"{intervals} Tests were two-sided at {rate}, with no adjustment for their number."
    families = []
    if count := len(summary.coefficients.tested_entries):
        within = summary.coefficients.family == "response"
        families.append("each response's coefficients" if within else f"the {count:,} coefficients")
    if summary.edges:
        families.append(f"the {len(summary.edges.tested_entries):,} pairs of responses")
    if summary.difference:
        families.append(f"the {len(summary.difference.tested_entries):,} changes")
    criterion = "false discovery" if adjust in ("bh", "by") else "family-wise error"
    return (
        f"{intervals} Two-sided p-values were adjusted by the {ADJUSTMENT_NAMES[adjust]} procedure, for a "
        f"{criterion} rate of {rate} among {' and, separately, '.join(families) or 'the tests'}."
    )
