"""What a fit did, as data that is ready for JSON: the estimators' `diagnostics_`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from desparse.backends import CommunicationStats
from desparse.data import DesignSpec, SiteSchema
from desparse.estimation.bias_check import MAX_SQUARED_BIAS
from desparse.estimation.estimates import RawFit, get_weakest_projection
from desparse.estimation.reasons import Reasons, decode_reasons
from desparse.estimation.sites import MIN_LOCAL_ROWS
from desparse.estimators.assembly import LINEAR_PROBABILITY
from desparse.estimators.responses import find_binary_responses
from desparse.exceptions import format_names
from desparse.report.reasons import format_reason
from desparse.strategies.response_groups import GroupedFit, ResponseGroupFit
from desparse.utils.division import divide

_NOTABLE_LEVERAGE = 0.2


def build_diagnostics(
    fit: GroupedFit, statistics: CommunicationStats, layout: DesignSpec, schemas: list[SiteSchema]
) -> dict[str, Any]:
    """`notes` has a sentence, and `note_codes` a code, for each thing that a reader must know."""
    names = (*layout.covariates, *layout.responses)
    groups = sorted(fit.groups, key=lambda group: len(group.responses))  # the last overwrites the others

    def format_reasons(reasons: Reasons) -> dict[str, str]:
        return {names[column]: format_reason(reason, names) for column, reason in reasons.items()}

    sites = {schema.site: _describe_site(schema, fit) for schema in schemas}
    exclusions: Reasons = {}
    responses: dict[str, Any] = {}
    details: dict[str, Any] = {}
    leverage: dict[str, Any] = {}
    for group in groups:
        for site, notes in group.fit.site_notes.items():
            converged = notes["converged"] and sites[site].get("converged", True)
            reasons = format_reasons(decode_reasons(notes["set_aside"]))
            sites[site] |= notes | {"set_aside": reasons, "converged": converged}
        for column, row in zip(group.responses, group.response_rows):
            responses[names[column]] = group.fit.responses[row]
        first_column = 0 if group is groups[-1] else len(layout.covariates)
        exclusions |= {index: each for index, each in group.fit.exclusions.items() if index >= first_column}
        details |= group.fit.details
        if group.fit.edges is not None:
            details["edge_projection"] = group.fit.edges.projection
        leverage |= {names[column]: record for column, record in _find_high_leverage_targets(group)}
    for column, unmeasured in fit.unmeasured_sites.items():
        responses[names[column]]["sites_without_weight"] = list(unmeasured)
    if groups[0].problem.loss.is_translation_invariant:
        for name in find_binary_responses(schemas, layout):
            responses[name]["note"] = LINEAR_PROBABILITY
    if layout.covariates:
        details["projection"] = get_weakest_projection(group.fit.coefficients.projection for group in groups)

    used = [schema for schema in schemas if "excluded" not in sites[schema.site]]
    diagnostics = {
        "rows": sum(schema.row_count for schema in used),
        "clusters": sum(schema.cluster_count - (schema.shared_cluster_count or 0) for schema in used),
        "converged": all(
            each.converged for group in groups for each in (group.fit, group.comparison) if each
        ),
        **asdict(statistics),
        "fit": details,
        "sites": sites,
        "responses": {name: responses[name] for name in layout.responses},
        "set_aside": layout.excluded_columns | format_reasons(exclusions),
        "set_aside_codes": {names[column]: reason.code for column, reason in exclusions.items()},
        "leverage": leverage,
    }
    fit_notes = ((_format_fit_note(code, each.fit), code) for each in groups for code in each.fit.note_codes)
    codes = dict([*fit_notes, *_build_notes(diagnostics, groups, schemas)])
    return diagnostics | {"notes": list(codes), "note_codes": list(codes.values())}


def _describe_site(schema: SiteSchema, fit: GroupedFit) -> dict[str, Any]:
    counts: dict[str, Any] = {
        "rows": schema.row_count,
        "clusters": schema.cluster_count,
        "dropped": schema.dropped_count,
        "missing": schema.missing_counts,
        "filled": schema.imputed_counts,
    }
    if not schema.row_count:
        counts["excluded"] = "no rows are left"
    elif schema.site in fit.small_sites:
        counts["excluded"] = f"a local fit requires {MIN_LOCAL_ROWS} rows"
    return counts


def _find_high_leverage_targets(group: ResponseGroupFit) -> Iterator[tuple[int, dict[str, Any]]]:
    if sums := group.fit.sums:
        fractions = divide(sums["high_leverage_squares"], sums["squares"], 0.0)
        for column, fraction, count in zip(group.problem.targets, fractions, sums["high_leverage_count"]):
            if fraction > _NOTABLE_LEVERAGE:
                yield column, {"rows": int(np.round(count)), "leverage": float(fraction)}


def _format_fit_note(code: str, fit: RawFit) -> str:
    if code == "sparse_relations_only":
        return (
            "There are too few rows for all the covariates at once. That is no error, but of any exact "
            "relations among them only those of a few columns can be found."
        )
    cause, _, name = code.rpartition("_")
    bias = fit.details["leftover_bias"][name]["standard_errors"]
    size = f"typically by {bias:.2f} standard errors" if bias**2 > MAX_SQUARED_BIAS else "in a few entries"
    reason = "the sites are small" if cause == "small_site" else "the noise depends on a covariate"
    verdict = f"was biased, {size}" if cause == "biased" else f"may be biased, as {reason}"
    return (
        f"The average of the sites' {name} {verdict}. "
        "The bias was removed: these estimates are those of the summed cross-products."
    )


def _build_notes(
    diagnostics: dict[str, Any], groups: list[ResponseGroupFit], schemas: list[SiteSchema]
) -> Iterator[tuple[str, str]]:
    """Each note's sentence and code."""
    graph = ", nor for the graph" if any(group.problem.graph for group in groups) else ""
    for name, response in diagnostics["responses"].items():
        if sites := response.get("sites_without_weight"):
            sentence = f"{name!r} is constant at {format_names(sites)}, which so has no weight for it{graph}."
            yield sentence, "unmeasured"
    if excluded := [name for name, site in diagnostics["sites"].items() if "excluded" in site]:
        yield f"Sites set aside for having too few rows: {format_names(excluded, 50)}.", "excluded_sites"
    if binary := [name for name, response in diagnostics["responses"].items() if "note" in response]:
        yield f"Linear probability model, as the response has two values: {format_names(binary)}.", "binary"
    clustered = [schema for schema in schemas if schema.cluster_count]
    if any(schema.shared_cluster_count for schema in clustered):
        yield "A cluster label that occurs at several sites was treated as one cluster.", "spanning_clusters"
    elif len(clustered) > 1 and clustered[0].shared_cluster_count is None:
        sentence = (
            "Cluster labels stayed at their sites, so each site's clusters were treated as separate from the "
            "others'. If a cluster has rows at several sites, the intervals are too short."
        )
        yield sentence, "local_clusters"
    if leverage := diagnostics["leverage"]:
        sentence = "The loss does not guard against errors in covariates: check those rows."
        yield f"A few rows hold much of the leverage of {format_names(leverage)}. {sentence}", "high_leverage"
    if diagnostics["fit"].get("graph_refitted") is False and groups[-1].problem.mode.refit_supports:
        sentence = "The sparse graph has too many edges for its rows to be refitted. Raise `graph_alpha`."
        yield sentence, "dense_graph"
    if groups[-1].problem.fit_intercept == "common" and groups[-1].fit.site_notes and len(schemas) > 1:
        sentence = "This method centres each site, so the slopes are within sites, whatever `fit_intercept`."
        yield sentence, "within_site_slopes"


def format_convergence_warning(diagnostics: dict[str, Any]) -> str:
    sites = diagnostics["sites"]
    failed = [name for name, site in sites.items() if not site.get("converged", True)]
    location = f"at site {format_names(failed)}" if failed else f"in the fit shared by {format_names(sites)}"
    return f"The solvers did not converge {location}, so the intervals may be wrong. Raise `max_iter`."
