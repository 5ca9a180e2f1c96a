"""The entries of an `Inference`, ranked by |z| and tested under one significance rule."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from desparse.report.formatting import ADJUSTMENT_NAMES, format_count, format_percent
from desparse.results import Inference, SiteComparison
from desparse.results.inference import check_error_rate


@dataclass(frozen=True)
class Ranking:
    """An entry is an index into the flattened matrix. `level` is the confidence level."""

    inference: Inference
    level: float = 0.95
    adjust: str = "holm"
    family: str = "all"

    @cached_property
    def statistics(self) -> dict[str, np.ndarray]:
        """The columns of the inference's table, indexed by entry."""
        arrays = self.inference.compute_statistics(self.level, self.adjust, self.family)
        arrays["significant"] = arrays["p_adjusted"] <= check_error_rate(self.level)
        return {name: array.ravel() for name, array in arrays.items()}

    @cached_property
    def listed_entries(self) -> np.ndarray:
        rows, columns = self.inference.get_entry_indices()
        return rows * len(self.inference.column_names) + columns

    @cached_property
    def tested_entries(self) -> np.ndarray:
        return self.listed_entries[~np.isnan(self.statistics["p_adjusted"][self.listed_entries])]

    @cached_property
    def significant_entries(self) -> np.ndarray:
        """In descending order of |z|."""
        entries = self.tested_entries[self.statistics["significant"][self.tested_entries]]
        return self.get_top_entries(len(entries), entries)

    @property
    def rule_label(self) -> str:
        """Such as "Holm, 5%"."""
        within = self.family == "response" and self.adjust != "none" and not self.inference.is_graph
        scope = " within each response" if within else ""
        return f"{ADJUSTMENT_NAMES[self.adjust]}{scope}, {format_percent(check_error_rate(self.level))}"

    def get_top_entries(self, count: int, candidates: np.ndarray | None = None) -> np.ndarray:
        """The `candidates` (by default, the tested entries) with the largest |z|. NaN sorts last."""
        candidates = self.tested_entries if candidates is None else candidates
        keys = -np.abs(self.statistics["z"][candidates])
        top = np.sort(np.argpartition(keys, count)[:count]) if count < len(candidates) else np.s_[:]
        return candidates[top][np.argsort(keys[top], kind="stable")]

    def unravel_entries(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(entries, len(self.inference.column_names))

    def get_names(self, entries: np.ndarray) -> tuple[list[str], list[str]]:
        """The row names and the column names of `entries`."""
        rows, columns = self.unravel_entries(entries)
        row_names, column_names = self.inference.row_names, self.inference.column_names
        return [row_names[row] for row in rows], [column_names[column] for column in columns]


@dataclass(frozen=True)
class Heterogeneity:
    """A comparison of the sites, tested under the significance rule of `ranking`."""

    ranking: Ranking
    comparison: SiteComparison

    @cached_property
    def is_significant(self) -> np.ndarray:
        """For each entry, whether Cochran's Q is significant."""
        p_adjusted = self.comparison.p_adjusted(self.ranking.adjust, self.ranking.family)
        return p_adjusted.ravel() <= check_error_rate(self.ranking.level)

    @property
    def sentence(self) -> str:
        entries = self.ranking.tested_entries
        compared_count = int(np.count_nonzero(self.comparison.site_count.ravel()[entries] > 1))
        noun = "possible edge" if self.ranking.inference.is_graph else "coefficient"
        return (
            f"The sites differ in {np.count_nonzero(self.is_significant[entries]):,} of "
            f"{format_count(compared_count, noun)} (Cochran's Q; {self.ranking.rule_label})."
        )
