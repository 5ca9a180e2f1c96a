"""The mapping from a table's local columns to those of the design."""

import numpy as np

from desparse.data.dataset import Dataset, RowSubset
from desparse.data.design import DesignSpec
from desparse.data.moments import compute_means, find_constant_columns
from desparse.exceptions import InputError, format_names
from desparse.io.column_names import ColumnIndex


class DesignEncoder:
    """Builds uncentered blocks. `means` and `constant` are indexed by site code, then by design column."""

    def __init__(self, dataset: Dataset, design: DesignSpec) -> None:
        self.dataset, self._design = dataset, design
        roles, profile = dataset.roles, dataset.profile
        self._columns = (*design.covariates, *design.responses)
        expected = (*design.source_columns, *design.responses)
        local_names = ColumnIndex((*roles.covariates, *roles.responses)).map_names(expected)
        names = {local: name for name, local in local_names.items()}
        self._categorical = {n: names[n] for n in roles.categorical if names.get(n) in design.levels}
        self._indices = np.array([design.column_indices.get(names.get(n, "\0"), -1) for n in roles.numeric])
        used = self._indices >= 0
        if profile.row_counts.total() and used.sum() + len(self._categorical) < len(expected):
            present = {*self._categorical.values(), *(self._columns[index] for index in self._indices[used])}
            absent = format_names(name for name in expected if name not in present)
            raise InputError(f"{dataset.source.name} lacks the design's column(s) {absent}. Was it modified?")
        self.means = np.zeros((len(profile.summary), len(self._columns)))
        self.constant = np.ones(self.means.shape, bool)
        self.means[:, self._indices[used]] = compute_means(profile.summary)[:, used]
        self.constant[:, self._indices[used]] = find_constant_columns(profile.summary)[:, used]
        for local, name in self._categorical.items():
            levels, indices = ColumnIndex(design.levels[name]), design.get_indicator_indices(name)
            for site, counts in profile.level_counts[local].items():
                for level, count in counts.items():
                    if (code := levels.find_index(level)) is not None and indices[code] >= 0:
                        self.means[site, indices[code]] = count / profile.row_counts[site]
                        self.constant[site, indices[code]] = count == profile.row_counts[site]
        imputed = {local for schema in dataset.schemas for local in schema.imputed_counts}
        self._imputed_indices = [design.column_indices[names[local]] for local in imputed & names.keys()]

    def encode_subset(self, subset: RowSubset) -> np.ndarray:
        batch, rows, sites, _ = subset
        block = self._design.encode_batch(batch, rows, self._columns, self._indices, self._categorical)
        for index in self._imputed_indices:
            missing = ~np.isfinite(block[index])
            block[index, missing] = self.means[sites[missing], index]
        return block
