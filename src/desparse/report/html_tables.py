"""The report's searchable tables, as data for report.js."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from desparse.report.findings import FitSummary
from desparse.report.formatting import format_percent, strip_backticks
from desparse.report.ranking import Heterogeneity, Ranking
from desparse.results.wald import add_contrast_interval

_DEFAULT_ROW_COUNT, _MAX_ROW_COUNT = 5_000, 15_000

type Column = dict[str, Any]
type Style = Literal["number", "p", "count", "fraction"]


@dataclass
class ReportTable:
    """A table, with a `remark` on which rows it has. A column of None is omitted."""

    key: str
    heading: str
    columns: Sequence[Column | None]
    remark: str = ""
    significant: np.ndarray | None = None

    @property
    def content(self) -> dict[str, Any]:
        marked = None if self.significant is None else _encode_doubles(self.significant)
        return {"columns": list(filter(None, self.columns)), "marked": marked}


def generate_result_tables(summary: FitSummary) -> Iterator[ReportTable]:
    for ranking in summary.rankings:
        if ranking.inference.is_graph:
            yield _build_estimate_table(ranking, "partial correlation", "edges")
        else:
            yield _build_estimate_table(ranking, summary.estimate_heading, "coefficients")
    if summary.difference:
        yield _build_estimate_table(summary.difference, "change", "edge differences")
    if summary.result.tests:
        yield _build_test_table(summary)
    if summary.result.layout.covariates:
        yield _build_response_table(summary.result.diagnostics["responses"])


def generate_site_tables(summary: FitSummary) -> Iterator[ReportTable]:
    sites = summary.sites.values()
    used_row_counts = np.array([0 if "excluded" in site else site["rows"] for site in sites])
    columns = [
        _encode_texts("site", list(summary.sites)),
        _encode_numbers("rows", [site["rows"] for site in sites], "count"),
        _encode_numbers("share of rows", used_row_counts / used_row_counts.sum(), "fraction"),
        _encode_optional("clusters", [site["clusters"] for site in sites], "count"),
        _encode_optional("rows dropped", [site["dropped"] for site in sites], "count"),
        _encode_optional("values imputed", [sum(site["filled"].values()) for site in sites], "count"),
        _encode_optional("penalty", [site.get("alpha") for site in sites]),
        _encode_notes("note", [_get_site_status(site) for site in sites]),
    ]
    yield ReportTable("site-rows", "", columns)
    yield from map(_build_heterogeneity_table, summary.heterogeneity_tests)


def build_exclusion_table(summary: FitSummary) -> ReportTable | None:
    """The columns that were excluded from the whole fit, then those excluded at single sites."""
    excluded = summary.result.diagnostics["set_aside"]
    rows = [(column, "all", reason) for column, reason in excluded.items()]
    for name, site in summary.sites.items():
        local_reasons = site.get("set_aside", {})
        rows += [(column, name, reason) for column, reason in local_reasons.items() if column not in excluded]
    reason = "constant at this site, which has no weight for it"
    reason += ", nor for the graph" if summary.edges else ""
    rows += [(response, site, reason) for response, site in summary.constant_responses]
    if not rows:
        return None
    names, sites, reasons = map(list, zip(*rows[:_MAX_ROW_COUNT]))
    columns = [_encode_texts("column", names), _encode_texts("site", sites), _encode_notes("reason", reasons)]
    remark = f"These are the first {len(names):,} of {len(rows):,}." if len(names) < len(rows) else ""
    return ReportTable("excluded-columns", "", columns, remark)


def _build_estimate_table(ranking: Ranking, heading: str, name: str) -> ReportTable:
    """The entries with the largest |z|, then those with no estimate, up to the row limit."""
    max_row_count = min(max(len(ranking.significant_entries), _DEFAULT_ROW_COUNT), _MAX_ROW_COUNT)
    entries = ranking.get_top_entries(max_row_count, ranking.listed_entries)
    values = {key: array[entries] for key, array in ranking.statistics.items()}
    columns = [
        *_encode_entry_names(ranking, entries),
        _encode_numbers(heading, values["estimate"]),
        _encode_numbers("std. error", values["std_error"]),
        _encode_numbers(f"{format_percent(ranking.level)} low", values["ci_low"]),
        _encode_numbers(f"{format_percent(ranking.level)} high", values["ci_high"]),
        _encode_numbers("z", values["z"]),
        _encode_optional("df", np.nan_to_num(values["df"], posinf=0).tolist()),
        _encode_numbers("p", values["p_value"], "p"),
        _encode_numbers("adjusted p", values["p_adjusted"], "p"),
        _encode_notes("note", values["note"].tolist()),
    ]
    remark = f"Marked rows are significant ({ranking.rule_label})."
    if len(entries) < len(ranking.listed_entries):
        remark += (
            f" This page holds the {len(entries):,} strongest of {len(ranking.listed_entries):,} rows. "
            f"All are in the command's table of {name}, and in table() in Python."
        )
    return ReportTable(name.replace(" ", "-"), name.capitalize(), columns, remark, values["significant"])


def _build_heterogeneity_table(test: Heterogeneity) -> ReportTable:
    """The entries whose Cochran's Q has the smallest p-values."""
    ranking, comparison, tested = test.ranking, test.comparison, test.ranking.tested_entries
    entries = tested[np.argsort(comparison.p_value.ravel()[tested], kind="stable")[: _DEFAULT_ROW_COUNT // 2]]
    low, high = comparison.random_effects.conf_int(ranking.level)
    columns = [
        *_encode_entry_names(ranking, entries),
        _encode_numbers("sites", comparison.site_count.flat[entries], "count"),
        _encode_numbers("Q", comparison.q.flat[entries]),
        _encode_numbers("p", comparison.p_value.flat[entries], "p"),
        _encode_numbers("I²", comparison.i_squared.flat[entries], "fraction"),
        _encode_numbers("random effects", comparison.random_effects.estimate.flat[entries]),
        _encode_numbers(f"{format_percent(ranking.level)} low", low.flat[entries]),
        _encode_numbers(f"{format_percent(ranking.level)} high", high.flat[entries]),
    ]
    name = "edges" if ranking.inference.is_graph else "coefficients"
    heading, remark = f"Do the sites agree on the {name}?", f"{test.sentence} Those rows are marked."
    if len(entries) < len(tested):
        remark += f" This page holds the {len(entries):,} with the smallest p-values."
    return ReportTable(f"agreement-{name}", heading, columns, remark, test.is_significant[entries])


def _build_test_table(summary: FitSummary) -> ReportTable:
    tests = [add_contrast_interval(test, summary.level) for test in summary.result.tests]
    columns = [
        *(_encode_texts(key, [test[key] for test in tests]) for key in ("test", "response")),
        _encode_optional("Wald statistic", [test["statistic"] for test in tests]),
        _encode_optional("df", [test["df"] for test in tests], "count"),
        _encode_numbers("p", [test["p_value"] for test in tests], "p"),
        _encode_optional("estimate", [test.get("estimate") for test in tests]),  # contrasts only
        _encode_optional(f"{format_percent(summary.level)} low", [test.get("ci_low") for test in tests]),
        _encode_optional(f"{format_percent(summary.level)} high", [test.get("ci_high") for test in tests]),
        _encode_notes("note", [test["note"] for test in tests]),
    ]
    remark = "These p-values are not adjusted for their number."
    return ReportTable("tests", "Declared tests", columns, remark)


def _build_response_table(responses: dict[str, dict[str, Any]]) -> ReportTable:
    records = responses.values()
    columns = [
        _encode_texts("response", list(responses)),
        _encode_optional("penalty", [record.get("alpha") for record in records]),
        _encode_optional("covariates selected", [record.get("support") for record in records], "count"),
        _encode_optional("tau", [record.get("tau") for record in records]),
        _encode_optional("rows clipped", [record.get("clipped_share") for record in records], "fraction"),
        _encode_notes("why this tau", [record.get("tau_reason", "") for record in records]),
        _encode_notes("note", [record.get("note", "") for record in records]),
    ]
    return ReportTable("responses", "Responses", columns)


def _get_site_status(site: dict[str, Any]) -> str:
    if "excluded" in site:
        return f"not used: {site['excluded']}"
    return "" if site.get("converged", True) else "not converged"


def _encode_entry_names(ranking: Ranking, entries: np.ndarray) -> Iterator[Column]:
    headings = ("node a", "node b") if ranking.inference.is_graph else ("response", "covariate")
    return map(_encode_texts, headings, ranking.get_names(entries))


def _encode_numbers(heading: str, values: Any, style: Style = "number") -> Column:
    return {"heading": heading, "style": style, "values": _encode_doubles(values)}


def _encode_optional(heading: str, values: list[Any], style: Style = "number") -> Column | None:
    """A column of numbers, unless they are all zero or None."""
    return _encode_numbers(heading, values, style) if any(values) else None


def _encode_texts(heading: str, texts: list[str]) -> Column:
    codes = {text: code for code, text in enumerate(dict.fromkeys(texts))}
    values = [codes[text] for text in texts]
    return {"heading": heading, "style": "text", "texts": list(codes), "values": values}


def _encode_notes(heading: str, notes: list[str]) -> Column | None:
    return _encode_texts(heading, list(map(strip_backticks, notes))) if any(notes) else None


def _encode_doubles(values: Any) -> str:
    """Base64 is exact, holds NaN, and is much faster to write than decimals."""
    return base64.b64encode(np.asarray(values, "<f8").tobytes()).decode()
