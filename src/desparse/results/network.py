"""A graph's edges, as precision entries and as partial correlations."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from desparse.results.inference import Inference

_OUT_OF_RANGE_NOTE = "no interval: the debiased precision entries give no correlation between -1 and 1"
_MIN_SCALE_FACTOR = 0.01
DIAGONAL_NOTE = "a node with itself"


@dataclass(frozen=True, eq=False, repr=False)
class RegressionEdges(Inference):
    """Precision entries from regressions of each pair of nodes, with the t test of the partial correlation.

    For r near zero that statistic is `estimate / std_error`. It is larger for a strong edge, whose standard
    error includes that of the nodes' scales, which has no bearing on whether the edge is zero.
    """

    @cached_property
    def z(self) -> np.ndarray:
        """r / sqrt(1 - r^2) over the standard error of arctanh(r), with the sign of the precision entry."""
        assert self.partial_correlation is not None
        r = np.where(np.abs(self.partial_correlation) < 1, self.partial_correlation, np.nan)
        statistic = -r / (np.sqrt(1 - r**2) * _compute_fisher_error(self))
        np.fill_diagonal(statistic, np.diag(self.estimate) / np.diag(self.std_error))
        statistic.flags.writeable = False
        return statistic

    def conf_int(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Intervals that exclude zero exactly when the test rejects."""
        quantile, magnitude = self.get_quantile(level), np.abs(self.estimate)
        # The inner bound if the scales were known. Their error is a factor, which cannot change its sign.
        test_error = np.divide(magnitude, np.abs(self.z), out=magnitude * 0, where=magnitude > 0)
        margin = magnitude - quantile * test_error
        inner, outer = magnitude - quantile * self.std_error, magnitude + quantile * self.std_error
        inner = np.where(margin > 0, np.maximum(inner, _MIN_SCALE_FACTOR * margin), np.minimum(inner, margin))
        positive = self.estimate > 0
        return np.where(positive, inner, -outer), np.where(positive, outer, -inner)


@dataclass(frozen=True, eq=False, repr=False)
class PartialCorrelations(Inference):
    """Partial correlations, with intervals that stay inside [-1, 1].

    A positive partial correlation is a negative precision entry. One is zero exactly when the other is, so
    they share one test: `z` is the negated statistic of the precision entry, not `estimate / std_error`.

    >>> import desparse as ds
    >>> Y = np.random.default_rng(0).normal(size=(300, 3))
    >>> Y[:, 1] += Y[:, 0]
    >>> low, high = ds.ConditionalGraph().fit(None, Y).partial_correlation_inference_.conf_int()
    >>> bool(low[0, 1] < 0.5**0.5 < high[0, 1])
    True
    """

    fisher_error: np.ndarray = field(kw_only=True)
    """The standard error of arctanh(estimate), which is about 1 / sqrt(rows) whatever the correlation."""
    edges: Inference = field(kw_only=True)

    @cached_property
    def z(self) -> np.ndarray:
        statistic = -self.edges.z
        np.fill_diagonal(statistic, np.nan)
        return statistic

    def conf_int(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Intervals that are symmetric on Fisher's scale, and exclude zero exactly when the test rejects."""
        squared = (self.get_quantile(level) * self.fisher_error) ** 2
        # The r at which z reaches the quantile: z is r / sqrt(1 - r^2), or Wald's r / sqrt(1 + r^2).
        regression = isinstance(self.edges, RegressionEdges)
        critical = np.sqrt(squared / (1 + squared if regression else np.maximum(1 - squared, squared)))
        r = self.estimate
        return (r - critical) / (1 - r * critical), (r + critical) / (1 + r * critical)


def get_inference_class(kind: str, projection: str | None) -> type[Inference]:
    """The class that tests entries of this kind, made with this projection."""
    return RegressionEdges if kind == "precision" and projection in ("exact", "selected") else Inference


def compute_partial_correlations(edges: Inference) -> PartialCorrelations:
    """The partial correlation r of each precision entry T_ab."""
    assert edges.partial_correlation is not None
    estimate = edges.partial_correlation.copy()
    inside = np.abs(estimate) < 1
    fisher_error = np.where(inside, _compute_fisher_error(edges), np.nan)
    note = edges.note.copy()
    note[~inside & np.isfinite(edges.estimate)] = _OUT_OF_RANGE_NOTE
    np.fill_diagonal(note, DIAGONAL_NOTE)
    shared = ("row_names", "column_names", "listed", "tested", "converged", "df", "projection")
    fields = {name: getattr(edges, name) for name in shared}
    fields |= {"fisher_error": fisher_error, "edges": edges}
    std_error = fisher_error * (1 - estimate**2)
    return PartialCorrelations("partial_correlation", estimate, std_error, note, **fields)


def convert_to_reported_scale(inference: Inference) -> Inference:
    """A graph's edges as partial correlations, whose sign readers expect; any other inference unchanged."""
    return inference if inference.partial_correlation is None else compute_partial_correlations(inference)


def _compute_fisher_error(edges: Inference) -> np.ndarray:
    """The standard error of arctanh(r), from that of the precision entry.

    Under normality, n var(r) is (1 - r^2)^2 and n var(T_ab) is T_aa T_bb (1 + r^2).
    """
    assert edges.partial_correlation is not None
    root = np.sqrt(np.abs(np.diag(edges.estimate)))
    error = edges.std_error / (np.outer(root, root) * np.sqrt(1 + edges.partial_correlation**2))
    return error if edges.correlation_ratio is None else error * np.sqrt(edges.correlation_ratio)
