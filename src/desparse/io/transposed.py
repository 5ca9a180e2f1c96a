"""Sources with a row for each variable and a column for each sample, as is common for expression data."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from desparse.exceptions import InputError, format_names
from desparse.io import cell_parsing
from desparse.io.arrays import ROW_NAMES, ROW_NAMES_REASON
from desparse.io.cache import load_source
from desparse.io.cell_parsing import CategoricalColumn
from desparse.io.column_names import ColumnIndex, check_unique_columns
from desparse.io.limits import MemoryBudget
from desparse.io.options import ReadOptions
from desparse.io.row_batch import RowBatch, Source
from desparse.io.summary_rows import is_summary_label

# The numeric annotation columns of featureCounts, cBioPortal, BED and similar formats.
_ANNOTATION = re.compile(
    r"(gene|transcript|effective)?[ _.]?(length|start|end|width)|chr|chrom(osome|start|end)?|pos(ition)?|bp"
    r"|strand|(entrez[ _.]?(gene)?|gene)[ _.]?id|entrez",
    re.IGNORECASE,
)


class TransposedSource(Source):
    """The transpose of a source whose row names, or else first column, name the variables."""

    in_memory = True

    def __init__(self, source: Source, options: ReadOptions, budget: MemoryBudget) -> None:
        self.name, self._decimal, self._source = source.name, options.decimal, source
        source.rows_are_samples = False
        key = source.row_name_column or source.names[0]
        check_unique_columns(self.name, source.names)
        self._samples, non_samples = _find_samples(source, key, options.exclude)
        try:
            batch = load_source(source.read_batches(self._samples, [key]), "Transposing", self.name, budget)
            self._values = batch.take_rows(np.arange(batch.row_count))
        except InputError:  # some variables are text; any other error is raised again
            text_batches = source.read_batches([], [key, *self._samples])
            batch = load_source(text_batches, "Transposing", self.name, budget)
            self._values = np.array([batch.labels[sample].to_strings() for sample in self._samples])
        identifier = options.identifier or ROW_NAMES
        variables = batch.labels[key].to_strings().tolist()
        if "" in variables:
            raise InputError(f"The variable in {batch.locate_row(variables.index(''))} has no name. Add one.")
        if cell_parsing.is_numeric_header(variables):
            raise InputError(
                f"The first column of {self.name}, {key!r}, is numeric, but `samples_as_columns` requires "
                "the variable names there. Move them to the first column."
            )
        self._indices = {name: index for index, name in enumerate(variables)}
        non_samples = [name for name in non_samples if name not in self._indices]
        self.names = [identifier, *variables, *non_samples]
        # The reasons are stored in studies, and compared.
        self.ignored = {identifier: ROW_NAMES_REASON} | dict.fromkeys(non_samples, "is not taken as a sample")
        if is_summary_label(variables[-1], may_be_level=True):
            self.ignored[variables[-1]] = "seems to sum up the other variables"

    def _get_column(self, name: str) -> np.ndarray:
        return self._values[:, self._indices[name]] if name in self._indices else np.array(self._samples)

    def find_text_columns(self, names: Collection[str]) -> set[str]:
        if self._values.dtype != object:
            return set(names).difference(self._indices)
        return {name for name in names if cell_parsing.is_text_column(self._get_column(name))}

    def read_batches(self, numeric: Sequence[str], labels: Sequence[str]) -> Iterator[RowBatch]:
        samples, source_name = self._samples, self.name

        def locate_row(row: int) -> str:
            return f"sample {samples[row]!r} of {source_name}"

        block = self._values.T[[self._indices[name] for name in numeric]]
        if block.dtype == object:
            detected = cell_parsing.detect_number_format(block.flat, self._decimal)
            number_format = detected or self._source.get_default_format(block, locate_row)
            columns = zip(numeric, map(CategoricalColumn.from_values, block))
            parsed = [column.parse_numbers(name, locate_row, number_format) for name, column in columns]
            block = np.reshape(parsed, block.shape)
        encoded = {name: CategoricalColumn.from_values(self._get_column(name)) for name in labels}
        yield RowBatch.from_block(block, encoded, locate_row)


def _find_samples(source: Source, key: str, exclude: Sequence[str]) -> tuple[list[str], list[str]]:
    """Partition the columns into samples and others: those in `exclude`, and text annotations."""
    names = [name for name in source.names if name != key and name not in source.ignored]
    excluded = {name for name in map(ColumnIndex(names).find_name, exclude) if name is not None}
    excluded |= _find_text_annotations(source, [name for name in names if name not in excluded])
    samples = [name for name in names if name not in excluded]
    for kind, predicate in ("summaries", is_summary_label), ("annotations", _ANNOTATION.fullmatch):
        if matches := [name for name in samples if predicate(name)]:
            raise InputError(
                f"{source.name} has the column(s) {format_names(matches)}, which appear to be {kind}. "
                "Add them to `exclude` or, if they are samples, rename them."
            )
    if not samples:
        raise InputError(f"{source.name} has no sample column besides {key!r}. Check `separator`.")
    return samples, [name for name in names if name in excluded]


def _find_text_annotations(source: Source, names: list[str]) -> set[str]:
    """Return the minority of columns, such as gene symbols, with text in most rows and a number in none."""
    text = sorted(source.find_text_columns(names))
    if not 0 < 2 * len(text) < len(names):
        return set()
    annotations, margins = set(text), Counter[str]()  # the count of present minus missing cells
    for batch in source.read_batches([], text):
        for name, column in batch.labels.items():
            margins[name] += int(np.where(column.codes < 0, -1, 1).sum())
            if any(map(cell_parsing.is_number, column.levels)):
                annotations.discard(name)
    return {name for name in annotations if margins[name] > 0}
