"""Coverage and error rates against known parameters, accumulated over runs."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from desparse.results.multiple_testing import adjust_p_values

COLUMNS = ["runs", "non-zero", "zero", "length", "FWER", "FDR"]


@dataclass
class MetricAccumulator:
    """One row of results. Entries that are not estimable are excluded."""

    runs: list[list[float]] = field(default_factory=list)
    rejection_count: int = 0

    def add_run(self, estimate, low, high, p_values, truth):
        estimable = np.isfinite(estimate)
        estimate, low, high, p_values, truth = (
            array[estimable] for array in (estimate, low, high, p_values, truth)
        )
        covered, null = (low <= truth) & (truth <= high), truth == 0
        holm, bh = (adjust_p_values(p_values, adjust) <= 0.05 for adjust in ("holm", "bh"))
        self.runs.append(
            [
                covered[~null].mean() if (~null).any() else np.nan,
                covered[null].mean() if null.any() else np.nan,
                np.mean(high - low) if estimable.any() else np.nan,
                holm[null].any(),
                bh[null].sum() / max(bh.sum(), 1),
                np.linalg.norm(np.where(holm, estimate, 0) - truth),
            ]
        )

    def add_inference(self, inference, truth, entries=...):
        entries = np.triu_indices(len(truth), 1) if inference.is_graph else entries
        arrays = inference.estimate, *inference.conf_int(), inference.p_value, truth
        self.add_run(*(array[entries].ravel() for array in arrays))

    def add_normal(self, estimate, std_error, truth):
        half_width, p_values = (
            special.ndtri(0.975) * std_error,
            2 * special.ndtr(-np.abs(estimate / std_error)),
        )
        self.add_run(estimate, estimate - half_width, estimate + half_width, p_values, truth)

    def summarize_runs(self):
        """Means and Monte Carlo errors of: both coverages, length, FWER, FDR, and the l2 error after Holm."""
        runs = np.ma.masked_invalid(np.array(self.runs, float).reshape(-1, 6))
        return runs.mean(axis=0).filled(np.nan), (runs.std(axis=0) / runs.count(axis=0) ** 0.5).filled(np.nan)

    def format_cells(self):
        count = f"{len(self.runs)}" + (f" (+{self.rejection_count} refused)" if self.rejection_count else "")
        if not self.runs:
            return [count, *["-"] * 5]
        mean, error = self.summarize_runs()
        formatted = [
            f"{m:.3f} ± {e:.3f}" if i in (0, 3) else f"{m:.3f}" for i, (m, e) in enumerate(zip(mean, error))
        ]
        return [count, *("-" if "nan" in text else text for text in formatted[:5])]


def format_rate(rate):
    return "" if np.isnan(rate) else f"{rate:.3f}".removeprefix("0")


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*format_cells):
    print("|", " | ".join(map(str, format_cells)), "|", flush=True)
