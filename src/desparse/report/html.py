"""The self-contained HTML report, and its findings as a notebook fragment."""

import json
from collections.abc import Iterator
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from desparse import __version__
from desparse.report import html_tables
from desparse.report.charts.intervals import build_coefficient_chart, build_forest_chart
from desparse.report.charts.marks import Chart
from desparse.report.charts.network import build_network_chart
from desparse.report.charts.overview import build_heatmap_chart, build_qq_chart
from desparse.report.findings import FitSummary
from desparse.report.formatting import strip_backticks
from desparse.report.methods_text import REFERENCES, describe_methods
from desparse.report.svg import render_svg
from desparse.results import FitResult

_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
_ENVIRONMENT = Environment(
    loader=FileSystemLoader(_TEMPLATE_DIRECTORY),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters["strip_backticks"] = strip_backticks


def render_report(result: FitResult, level: float = 0.95, adjust: str = "holm", family: str = "all") -> str:
    """The findings, plots, tables, sites and methods of a fit. Tests are at 1 - `level`."""
    summary = FitSummary(result, level, adjust, family)
    methods = describe_methods(summary)
    return _ENVIRONMENT.get_template("report.html").render(
        summary=summary,
        figures=[(render_svg(chart), chart.caption) for chart in _generate_charts(summary)],
        tables=html_tables.generate_result_tables(summary),
        exclusion_table=html_tables.build_exclusion_table(summary),
        site_tables=html_tables.generate_site_tables(summary),
        methods=methods,
        references=[reference for citation, reference in REFERENCES.items() if citation in methods],
        settings={name: json.dumps(value, ensure_ascii=False) for name, value in result.settings.items()},
        style=(_TEMPLATE_DIRECTORY / "report.css").read_text(encoding="utf-8"),
        script=(_TEMPLATE_DIRECTORY / "report.js").read_text(encoding="utf-8"),
        version=__version__,
    )


def render_findings(result: FitResult) -> str:
    summary = FitSummary(result, 0.95, "holm", "all", max_rows=5)
    return _ENVIRONMENT.get_template("notebook.html").render(summary=summary)


def _generate_charts(summary: FitSummary) -> Iterator[Chart]:
    rankings = [ranking for ranking in summary.rankings if len(ranking.tested_entries)]
    for ranking in rankings:
        if not ranking.inference.is_graph:
            yield build_coefficient_chart(ranking)
        elif len(ranking.significant_entries):
            yield build_network_chart(ranking)
    for test in summary.heterogeneity_tests:
        yield build_forest_chart(test.comparison, test.ranking.get_top_entries(1)[0], summary.level)
    yield from (build_heatmap_chart(ranking.inference) for ranking in rankings)
    yield from map(build_qq_chart, rankings)
