"""The findings and caveats of a fit, shared by the text summary and the HTML report."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

from desparse.exceptions import format_names
from desparse.report.formatting import (
    format_count,
    format_interval,
    format_number,
    format_p_value,
    format_percent,
    group_by_value,
)
from desparse.report.ranking import Heterogeneity, Ranking
from desparse.results import FitResult
from desparse.results.meta_analysis import build_site_comparison
from desparse.results.network import convert_to_reported_scale

_TITLES = {"graph": "Conditional graph", "lasso": "Debiased lasso", "huber": "Debiased Huber regression"}
_SIGN_NOTE = "A positive partial correlation is a negative precision entry."
_COEFFICIENT_PROJECTIONS: dict[str | None, str] = {
    "exact": "Projections are exact: each slope is adjusted for all other covariates, with no selection.",
    "selected": "Projections are on selected covariates, so the intervals assume that few others matter.",
    "lasso": "Projections are by the nodewise lasso, so the intervals assume that few covariates matter.",
}
_EDGE_PROJECTIONS: dict[str | None, str] = {
    "exact": "Edges are adjusted for all other nodes, with no selection among those.",
    "selected": "Edges are adjusted for selected neighbours and principal components, as the rows are few.",
    "lasso": "Edges are from the debiased graphical lasso, so the intervals assume a sparse network.",
}
# A collinear column's reason names the other columns, which would give each one a separate sentence.
_SHARED_REASONS = {
    "collinear_covariates": "not estimable: an exact combination of other columns",
    "collinear_responses": "exact fit: an exact combination of other columns",
}


@dataclass
class Finding:
    """A sentence and its supporting table, in which the first two columns are names."""

    sentence: str
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)


class FitSummary:
    """A result at one confidence level and p-value adjustment. A finding has at most `max_rows` rows."""

    def __init__(self, result: FitResult, level: float, adjust: str, family: str, max_rows: int = 10) -> None:
        self.result, self.level, self.adjust, self.max_rows = result, level, adjust, max_rows
        self.coefficients = Ranking(result.coefficients, level, adjust, family)
        self.edges = Ranking(convert_to_reported_scale(result.edges), level, adjust) if result.edges else None
        self.difference = Ranking(result.difference, level, adjust) if result.difference else None
        rankings = self.coefficients, self.edges
        self.rankings = [ranking for ranking in rankings if ranking and len(ranking.listed_entries)]
        self.sites: dict[str, dict[str, Any]] = result.diagnostics["sites"]
        self.used_sites = [name for name, site in self.sites.items() if "excluded" not in site]
        self.estimate_heading = "Huber slope" if result.model == "huber" else "estimate"

    @property
    def title(self) -> str:
        if not self.result.layout.covariates:
            return "Gaussian graphical model"
        return _TITLES.get(self.result.model, f"Debiased {self.result.model} regression")

    @property
    def data_description(self) -> str:
        design, rows = self.result.layout, format_count(self.result.diagnostics["rows"], "row")
        sum_over_sites = sum(self.sites[name]["clusters"] for name in self.used_sites)
        cluster_count = self.result.diagnostics.get("clusters", sum_over_sites)  # format 1 has no total
        rows += f" in {format_count(cluster_count, 'cluster')}" if cluster_count else ""
        columns = format_count(len(design.responses), "response" if design.covariates else "node")
        columns += f" and {format_count(len(design.covariates), 'covariate')}" if design.covariates else ""
        return f"{rows} at {format_count(len(self.used_sites), 'site')}, with {columns}"

    @property
    def convergence_warning(self) -> str:
        if self.result.diagnostics["converged"]:
            return ""
        return "The solvers did not converge, so the intervals may be wrong. Raise `max_iter` and fit again."

    @cached_property
    def heterogeneity_tests(self) -> list[Heterogeneity]:
        """One for each ranking that has tests, if several sites' local fits were kept."""
        return [
            Heterogeneity(ranking, build_site_comparison(self.result, ranking.inference))
            for ranking in self.rankings
            if len(self.result.site_coefficients) > 1 and len(ranking.tested_entries)
        ]

    def generate_findings(self) -> Iterator[Finding]:
        if self.result.layout.covariates:
            header = ["response", "covariate", self.estimate_heading]
            yield self._describe_ranking(self.coefficients, "coefficient", header)
        if self.edges:
            yield self._describe_ranking(self.edges, "possible edge", ["node", "node", "partial correlation"])
        if self.difference:
            header = ["node", "node", "change in partial correlation"]
            finding = self._describe_ranking(self.difference, "possible change", header)
            yield replace(finding, sentence=f"{self.group_sentence} {finding.sentence}")
        if self.result.tests:
            yield self._describe_declared_tests()
        yield from (Finding(heterogeneity.sentence) for heterogeneity in self.heterogeneity_tests)

    @property
    def group_sentence(self) -> str:
        """The order in which two groups are subtracted."""
        groups = self.result.diagnostics["groups"]
        first, second = (f"{label!r} ({format_count(count, 'row')})" for label, count in groups.items())
        sentence = f"Each change is from group {first} to group {second}."
        if self.result.difference and self.result.difference.projection != "exact":
            sentence += " The rows are enough to test for a change, but its size may be underestimated."
        return sentence

    @property
    def constant_responses(self) -> list[tuple[str, str]]:
        """Each (response, site) pair in which the response is constant, so that the site has no weight."""
        return [
            (name, site)
            for name, response in self.result.diagnostics["responses"].items()
            for site in response.get("sites_without_weight", ())
        ]

    def _describe_ranking(self, ranking: Ranking, noun: str, header: list[str]) -> Finding:
        count, tested_count = len(ranking.significant_entries), len(ranking.tested_entries)
        if not tested_count:
            return Finding(f"No {noun} could be tested.")
        total, verb = format_count(tested_count, noun), "is" if count == 1 else "are"
        sentence = f"{count:,} of {total} {verb} significant ({ranking.rule_label})."
        if not 0 < count <= self.max_rows:
            sentence += f" The {self.max_rows} strongest:" if count else " The nearest:"
        entries = ranking.significant_entries[: self.max_rows] if count else ranking.get_top_entries(3)
        values = (ranking.statistics[key][entries] for key in ("p_adjusted", "estimate", "ci_low", "ci_high"))
        rows = [
            [first, second, *format_interval(*interval), format_p_value(p_adjusted)]
            for first, second, p_adjusted, *interval in zip(*ranking.get_names(entries), *values)
        ]
        p_heading = "p" if self.adjust == "none" else "adjusted p"
        return Finding(sentence, [*header, f"{format_percent(self.level)} interval", p_heading], rows)

    def _describe_declared_tests(self) -> Finding:
        tests, sentence = self.result.tests, "Declared tests, not adjusted for their number:"
        if (count := len(tests)) > self.max_rows:
            sentence = f"The {self.max_rows} smallest p-values of {count:,} declared tests, not adjusted:"
            tests = sorted(tests, key=lambda test: (bool(test["note"]), test["p_value"]))[: self.max_rows]
        rows = []
        for test in tests:
            p_value = "not testable" if test["note"] else format_p_value(test["p_value"])
            statistic = format_number(test["statistic"])
            rows.append([test["test"], test["response"], statistic, str(test["df"]), p_value])
        return Finding(sentence, ["test", "response", "Wald statistic", "df", "p"], rows)

    @property
    def tau_sentences(self) -> list[str]:
        """For Huber's loss: the chosen tau, the reason for it, and the resulting estimand."""
        groups: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
        for name, response in self.result.diagnostics["responses"].items():
            if "tau_reason" in response:
                groups[response["tau_reason"], response["slopes"]][name] = response
        sentences = []
        for (reason, estimand), responses in groups.items():
            tau = _format_range([each["tau"] for each in responses.values()], format_number)
            clipped = _format_range([each["clipped_share"] for each in responses.values()], "{:.1%}".format)
            sentences.append(
                f"For {format_names(responses)}, tau is {tau}: {reason}. It clips {clipped} of the rows. "
                f"What is estimated: {estimand}"
            )
        return sentences

    @property
    def exclusions(self) -> list[str]:
        """Sentences on the excluded columns, sites and rows, with the reasons."""
        codes = self.result.diagnostics.get("set_aside_codes", {})
        shared = {name: _SHARED_REASONS[code] for name, code in codes.items() if code in _SHARED_REASONS}
        groups = _group_by_reason(self.result.diagnostics["set_aside"] | shared)
        sentences = [f"{_format_subject('Column', names)}: {reason}." for reason, names in groups]
        if len(sentences) > 2 * self.max_rows:
            remaining = [name for _, names in groups[self.max_rows :] for name in names]
            subject = _format_subject("Column", remaining)
            sentences[self.max_rows :] = [f"{subject}: the report has the reason for each."]
        return sentences + self.row_exclusions

    @property
    def row_exclusions(self) -> list[str]:
        """The sentences of `exclusions` that are about sites and rows."""
        reasons = {name: site["excluded"] for name, site in self.sites.items() if "excluded" in site}
        groups = _group_by_reason(reasons)
        sentences = [f"{_format_subject('Site', names, 50)} not used: {reason}." for reason, names in groups]
        if names := [name for name in self.used_sites if self.sites[name].get("set_aside")]:
            subject = _format_subject("Site", names)
            sentences.append(f"{subject} could not estimate some columns, and had no weight for those.")
        if dropped_count := sum(site["dropped"] for site in self.sites.values()):
            sentences.append(f"{format_count(dropped_count, 'row')} with missing values: dropped.")
        return sentences

    @property
    def notes(self) -> list[str]:
        result, diagnostics = self.result, self.result.diagnostics
        coded_notes = zip_longest(diagnostics["notes"], diagnostics.get("note_codes", ()))
        notes = [note for note, code in coded_notes if code != "excluded_sites"]  # those are in `exclusions`
        if result.settings["method"] == "top1" and len(self.sites) > 1:
            notes.insert(0, "The method 'top1' uses the rows of the largest site alone.")
        if result.layout.covariates:
            notes.append(_COEFFICIENT_PROJECTIONS.get(result.coefficients.projection))
        notes.append(_EDGE_PROJECTIONS.get(diagnostics["fit"].get("edge_projection")))
        if count := sum(sum(site["filled"].values()) for site in self.sites.values()):
            subject = format_count(count, "missing value")
            notes.append(f"{subject}: replaced by the site's mean of the column.")
        return [note for note in (*notes, self.edges and _SIGN_NOTE) if note]


def _group_by_reason(reasons: dict[str, str]) -> list[tuple[str, list[str]]]:
    """Each reason with its names, the most frequent reason first."""
    return sorted(group_by_value(reasons).items(), key=lambda group: -len(group[1]))


def _format_subject(noun: str, names: list[str], limit: int = 12) -> str:
    if len(names) > limit:
        return f"{format_count(len(names), noun.lower())} ({format_names(names, limit)})"
    return f"{noun}{'s' if len(names) > 1 else ''} {format_names(names, limit)}"


def _format_range(values: list[float], format_value: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(map(format_value, (min(values), max(values)))))
