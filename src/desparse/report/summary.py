"""The text summary of a fit."""

from desparse.report.findings import Finding, FitSummary
from desparse.report.formatting import escape_control_characters
from desparse.results import FitResult


def format_summary(result: FitResult, level: float = 0.95, adjust: str = "holm", family: str = "all") -> str:
    """The strongest findings, the exclusions with their reasons, and the notes. Tests are at 1 - `level`."""
    summary = FitSummary(result, level, adjust, family)
    paragraphs = [[f"{summary.title} ({result.settings['method']}): {summary.data_description}."]]
    if summary.convergence_warning:
        paragraphs.append([f"WARNING: {summary.convergence_warning}"])
    paragraphs += [[finding.sentence, *_format_table(finding)] for finding in summary.generate_findings()]
    remarks = {"Huber's tau": summary.tau_sentences, "Excluded": summary.exclusions, "Notes": summary.notes}
    for heading, sentences in remarks.items():
        if sentences:
            paragraphs.append([f"{heading}:", *(f"  {sentence}" for sentence in sentences)])
    return "\n\n".join("\n".join(map(escape_control_characters, lines)) for lines in paragraphs)


def _format_table(finding: Finding) -> list[str]:
    rows = [list(map(escape_control_characters, row)) for row in (finding.header, *finding.rows) if row]
    widths = [max(map(len, column)) for column in zip(*rows)]
    formats = [f"{'<' if index < 2 else '>'}{width}" for index, width in enumerate(widths)]
    return ["".join(f"  {cell:{spec}}" for cell, spec in zip(row, formats)) for row in rows]
