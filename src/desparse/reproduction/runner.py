"""Run a paper's experiments, and write their reports."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from desparse.backends import logger
from desparse.exceptions import ParameterError, format_names
from desparse.reproduction.experiments import Experiment, summarize_records
from desparse.reproduction.store import load_records, write_records
from desparse.utils.atomic_writes import open_atomic, write_atomically
from desparse.utils.threads import limit_threads

_LEGEND = (
    "paper: the paper's own number. printed: its formulas, as we read them. default: our defaults. "
    "After ± is the Monte Carlo standard error."
)
_NOTE_LABELS = ("column", "estimator", "graph", "N", "K", "errors", "n", "M", "p")
_FLAG_DESCRIPTIONS = {
    "failed": "an input error or a solver that did not converge",
    "replaced": "an average that was replaced by the pooled fit",
}


def select_experiments(experiments: Sequence[Experiment], names: Collection[str]) -> list[Experiment]:
    """The experiments that have these names, ignoring case, or all if `names` is empty."""
    valid, requested = [experiment.name for experiment in experiments], set(map(str.lower, names))
    if unknown := sorted(requested - set(map(str.lower, valid))):
        choices = format_names(valid, len(valid))
        raise ParameterError(f"Unknown experiment {format_names(unknown)} in `only`. Choose from {choices}.")
    return [experiment for experiment in experiments if not names or experiment.name.lower() in requested]


def run_experiments(
    experiments: Sequence[Experiment],
    output_directory: Path,
    replication_count: int,
    columns: Collection[str] = (),
    redo: bool = False,
    n_jobs: int | None = None,
) -> None:
    """Run the missing replications of `columns`, or of all columns. `redo` deletes the stored ones first."""
    distinct = dict.fromkeys(scenario for experiment in experiments for scenario in experiment.scenarios)
    scenarios = [scenario for scenario in distinct if not columns or scenario.column in columns]
    for scenario in scenarios if redo else ():
        for path in scenario.list_files(output_directory):
            path.unlink()
    # In this order, an interrupted run leaves the scenarios with nearly equal replication counts.
    pending = [
        (scenario, replication, path)
        for replication in range(replication_count)
        for scenario in scenarios
        if not (path := scenario.get_path(output_directory, replication)).exists()
    ]
    for number, (scenario, replication, path) in enumerate(pending, 1):
        message = f"{number} of {len(pending)}: {scenario.name}, {scenario.column}"
        with _override_progress(message), limit_threads(n_jobs):
            write_records(path, scenario.run_replication(replication))


def write_report(experiments: Sequence[Experiment], output_directory: Path) -> str:
    """Write each experiment's Markdown, CSV and figure from the stored records. Returns all the Markdown."""
    output_directory.mkdir(parents=True, exist_ok=True)
    return "\n\n".join([_LEGEND, *(_write_section(each, output_directory) for each in experiments)])


def _write_section(experiment: Experiment, output_directory: Path) -> str:
    name, records = experiment.name, load_records(experiment.scenarios, output_directory)
    if records.empty:
        return f"## {experiment.title}\n\nNothing is measured yet."
    published = pd.DataFrame([{"column": "paper"} | record for record in experiment.published])
    combined = pd.concat([published, records], ignore_index=True)
    blocks = [f"## {experiment.title}", _format_replication_counts(records)]
    for table in experiment.tables:
        blocks += [table.caption, _format_markdown_table(table.build_frame(combined))]
    if experiment.plot_figure:
        with open_atomic(output_directory / f"{name}.png") as stream:
            experiment.plot_figure(records).savefig(stream, format="png", dpi=90)
        blocks.append(f"![{experiment.title}]({name}.png)")
    labels = [label for label in _NOTE_LABELS if label in records]
    groups = records[records["note"] != ""].groupby([*labels, "note"], sort=False)
    notes = [
        f"- {', '.join(map('{} {}'.format, labels, key))} "
        f"({group['replication'].nunique()} replication(s)): {key[-1]}"
        for key, group in groups
    ]
    if notes:
        blocks.append(f"Fits came with {len(notes)} note(s), which are in {name}.md.")
        for flag, description in _FLAG_DESCRIPTIONS.items():
            if note_count := groups[flag].any().sum():
                blocks[-1] += f" {note_count} of them report {description}."
    page = "\n\n".join([*blocks, _LEGEND, "\n".join(notes)]).rstrip() + "\n"
    write_atomically(output_directory / f"{name}.md", page.encode())
    summary = summarize_records(combined).to_csv(index=False)
    write_atomically(output_directory / f"{name}.csv", summary.encode())
    return "\n\n".join(blocks)


def _format_markdown_table(table: pd.DataFrame) -> str:
    """Format a result of `ComparisonTable.build_frame`, padded so that its columns align in a terminal."""
    groups = table.columns.get_level_values(0)
    headers = [name if group in groups[:i] else f"{group}: {name}" for i, (group, name) in enumerate(table)]
    labels = table.index.to_frame().to_numpy().tolist()
    lines = [[*table.index.names, *headers], *(a + b for a, b in zip(labels, table.to_numpy().tolist()))]
    widths = [max(3, *map(len, cells)) for cells in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


@contextmanager
def _override_progress(message: str) -> Iterator[None]:
    """Log `message` instead of each stage that a fit reports."""

    def replace_message(record: logging.LogRecord) -> bool:
        if record.levelno == logging.INFO:
            record.msg, record.args = message, ()
        return True

    logger.addFilter(replace_message)
    try:
        logger.info(message)
        yield
    finally:
        logger.removeFilter(replace_message)


def _format_replication_counts(records: pd.DataFrame) -> str:
    groups = summarize_records(records).query("replications > 0").groupby("column", sort=False)
    ranges = groups["replications"].agg(["min", "max"]).itertuples()
    parts = [f"{column} {low}" + (f" to {high}" if high > low else "") for column, low, high in ranges]
    return f"Replications: {', '.join(parts) or 'none gave a result'}."
