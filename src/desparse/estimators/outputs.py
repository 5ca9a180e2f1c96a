"""The summary, report, exports and comparisons of a fitted estimator."""

import os
from collections.abc import Callable
from typing import Any

from sklearn.utils.validation import check_is_fitted
lazy import networkx as nx

from desparse.data import DesignSpec
from desparse.exceptions import InputError, ParameterError, format_names
from desparse.report import html, network
from desparse.report.summary import format_summary
from desparse.results import FitResult, Inference, SiteComparison
from desparse.results.difference import subtract_inferences
from desparse.results.meta_analysis import build_site_comparison
from desparse.results.network import compute_partial_correlations
from desparse.results.persistence import serialize_result
from desparse.utils.atomic_writes import write_atomically


class OutputsMixin:
    """Views of `result_`.

    >>> import numpy as np, desparse as ds
    >>> Y = np.random.default_rng(0).normal(size=(300, 4))
    >>> Y[:, 1] += Y[:, 0]
    >>> model = ds.ConditionalGraph().fit(None, Y)
    >>> model.summary().splitlines()[2]
    '1 of 6 possible edges is significant (Holm, 5%).'
    >>> list(model.to_networkx().edges)
    [('y0', 'y1')]
    """

    result_: FitResult

    def summary(self, level: float = 0.95, adjust: str = "holm", family: str = "all") -> str:
        """The strongest findings, the exclusions with their reasons, and the notes, as text.

        Args:
            level: The confidence level of the intervals. Tests are at 1 - `level`.
            adjust: The p-value adjustment: "none", "bonferroni", "holm", "bh" or "by".
            family: Adjust over "all" coefficients, or within each "response".
        """
        return format_summary(self._get_result(), level, adjust, family)

    def report(
        self, path: str | os.PathLike[str], level: float = 0.95, adjust: str = "holm", family: str = "all"
    ) -> None:
        """Write a self-contained HTML report to `path`. The other parameters are as in `summary`."""
        write_atomically(path, html.render_report(self._get_result(), level, adjust, family).encode())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to `path` for `desparse.load`. The file holds estimates and settings, and no rows."""
        write_atomically(path, serialize_result(self._get_result()))

    def to_networkx(self, level: float = 0.95, adjust: str = "holm") -> nx.Graph:
        """A graph of all responses and the significant edges. `level` and `adjust` are as in `summary`."""
        return network.build_graph(self._get_result(), level, adjust)

    def to_graphml(self, path: str | os.PathLike[str], level: float = 0.95, adjust: str = "holm") -> None:
        """Write `to_networkx(level, adjust)` to `path`, for Cytoscape or Gephi."""
        write_atomically(path, network.serialize_graph(self.to_networkx(level, adjust)))

    @property
    def partial_correlation_inference_(self) -> Inference:
        """A graph's partial correlations and their intervals. A positive one is a negative precision."""
        if (edges := self._get_result().edges) is None:
            raise AttributeError("Only a ConditionalGraph has partial correlations.")
        return compute_partial_correlations(edges)

    @property
    def difference_inference_(self) -> Inference:
        """Each partial correlation in the second of `diagnostics_["groups"]`, minus that in the first."""
        if (difference := self._get_result().difference) is None:
            raise AttributeError("difference_inference_ requires a ConditionalGraph fitted with `groups`.")
        return difference

    def compare_sites(self, of: str | None = None) -> SiteComparison:
        """The sites' local estimates and their heterogeneity, after a fit with `keep_sites=True`.

        Args:
            of: "coefficients" (the default, if there are any), or "edges" for a graph's partial correlations.
        """
        result = self._get_result()
        if not result.settings.get("keep_sites"):
            raise InputError("The sites' local estimates were not kept. Fit again with `keep_sites=True`.")
        if len(result.site_coefficients) < 2:
            raise InputError("Fewer than two sites have enough rows for a local fit: none can be compared.")
        of = of or ("coefficients" if result.layout.covariates else "edges")
        if of == "coefficients":
            return build_site_comparison(result, get_coefficients(result))
        if of == "edges" and result.edges is not None:
            return build_site_comparison(result, result.edges)
        raise ParameterError(f"`of={of!r}` is not in this fit. Use 'coefficients' or, for a graph, 'edges'.")

    def _get_result(self) -> FitResult:
        check_is_fitted(self)
        return self.result_

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """A notebook shows the findings of a fit, or scikit-learn's diagram before a fit."""
        if hasattr(self, "result_"):
            return lambda: html.render_findings(self.result_)
        return super()._repr_html_  # type: ignore[misc]

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self)} | html


def difference(a: OutputsMixin | Inference, b: OutputsMixin | Inference) -> Inference:
    """`a` minus `b`, for two fits that share no row or cluster. Entries are matched by name.

    Both graphs must have exact projections. With fewer rows, fit them together with `groups`.

    Args:
        a, b: An `Inference`, or a fitted estimator, which stands for its coefficients or, if it is a graph,
            its precision matrix. Two `partial_correlation_inference_` compare networks in any units.

    >>> import numpy as np, desparse as ds
    >>> random = np.random.default_rng(0)
    >>> X, noise = random.normal(size=(400, 3)), random.normal(size=400)
    >>> treated = ds.DebiasedLasso().fit(X[:200], X[:200, 0] + X[:200, 1] + noise[:200])
    >>> control = ds.DebiasedLasso().fit(X[200:], X[200:, 0] + noise[200:])
    >>> ds.difference(treated, control).significant()
    array([False,  True, False])
    """
    first, second = _get_inference(a), _get_inference(b)
    if isinstance(a, OutputsMixin) and isinstance(b, OutputsMixin):
        _check_same_encoding(a.result_.layout, b.result_.layout)
    return subtract_inferences(first, second)


def _get_inference(fit: Any) -> Inference:
    if isinstance(fit, Inference):
        return fit
    if not isinstance(fit, OutputsMixin):
        raise InputError(f"Pass fitted estimators or Inference objects, not {type(fit).__name__}.")
    return fit._get_result().edges or get_coefficients(fit.result_)


def get_coefficients(result: FitResult) -> Inference:
    return result.coefficients.squeeze_response() if result.single_response else result.coefficients


def _check_same_encoding(first: DesignSpec, second: DesignSpec) -> None:
    shared = {*first.source_columns, *first.responses} & {*second.source_columns, *second.responses}
    for parameter, left, right in (
        ("reference", first.references, second.references),
        ("transforms", first.transforms, second.transforms),
    ):
        if names := format_names(sorted(name for name in shared if left.get(name) != right.get(name))):
            raise InputError(f"The fits encode {names} differently. Use the same `{parameter}`.")
