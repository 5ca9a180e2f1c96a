"""What all estimators share: from rows, through a backend, to a result."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted
lazy import pandas as pd

from desparse.backends import Backend, CommunicationStats, LocalBackend, logger, open_backend, run_on_backend
from desparse.data import DesignSpec, Selection, SiteSchema, build_array_table, merge_schemas
from desparse.estimation.estimates import RawFit
from desparse.estimation.imputation_bias import check_imputation_bias
from desparse.estimation.problem import Problem
from desparse.estimation.reasons import ColumnError, Reason
from desparse.estimation.sites import SiteSizes
from desparse.estimators.assembly import build_fit_result
from desparse.estimators.diagnostics import build_diagnostics, format_convergence_warning
from desparse.estimators.groups import add_group_column, remove_group_column, remove_last_source
from desparse.estimators.outputs import OutputsMixin, get_coefficients
from desparse.estimators.responses import find_binary_responses, find_sites_of_constants
from desparse.estimators.settings import build_problem, encode_parameter
from desparse.estimators.validation import validate_parameters
from desparse.exceptions import InputError, ParameterError
from desparse.losses import Loss, get_loss_class
from desparse.protocol.rounds import Rounds
from desparse.report.reasons import format_columns
from desparse.results import FitResult
from desparse.strategies.memory import check_memory, estimate_memory
from desparse.strategies.preview import preview_exclusions
from desparse.strategies.registry import (
    Strategy,
    get_site_strategy,
    get_strategies,
    uses_folds,
    wrap_strategy,
)
from desparse.strategies.response_groups import GroupedFit, fit_response_groups
from desparse.utils.threads import limit_threads

_MIN_DF = 3
_MAX_FETCH_ROUNDS = 6
"""With targets, a wide table's columns are fetched on demand, usually within so many rounds."""
_TEST_COLUMNS = "test response statistic df p_value estimate std_error ci_low ci_high note denominator_df"


class DistributedEstimator(OutputsMixin, MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A scikit-learn estimator whose rows may be at several sites. `model_name` selects its loss."""

    model_name: ClassVar[str]
    methods: ClassVar[dict[str, Strategy]]

    method: str
    fit_intercept: bool | str
    keep_sites: bool
    n_jobs: int | None
    memory: float | None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "model_name" in vars(cls):
            cls.methods = get_strategies(cls.model_name)

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Store each argument of `__init__` under its name, as scikit-learn expects."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def fit(self, X: Any, y: Any, sites: Any = None, clusters: Any = None) -> Self:
        """Fit rows that are in memory, as arrays or as pandas or polars frames.

        Args:
            X: The covariates, of shape (rows, covariates).
            y: The responses, of shape (rows,) or (rows, responses).
            sites: Each row's site label, of shape (rows,). None is one site.
            clusters: Labels of shape (rows,). Rows with the same label are not independent.
        """
        return self._fit_arrays(X, y, sites, clusters)

    def _fit_arrays(self, X: Any, y: Any, sites: Any, clusters: Any, groups: Any = None) -> Self:
        self.check_parameters()
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if getattr(X, "shape", ())[1:] == (0,) and self.model_name != "graph":
            raise InputError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
        with limit_threads(self.n_jobs):
            selection = self.build_selection(groups=None if groups is None else "groups=")
            table = build_array_table(X, y, sites, clusters, selection, self.memory, groups)
            result = self._compute_result(LocalBackend([table]), selection)
        shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
        self._set_fitted_attributes(replace(result, single_response=len(shape) == 1))
        return self

    def fit_sites(
        self,
        sources: Any,
        responses: Any,
        covariates: Any = None,
        *,
        clusters: str | None = None,
        client: Any = None,
        pins: Mapping[str, str] | None = None,
        columns: str = "same",
        **reading: Any,
    ) -> Self:
        """Fit rows that stay in their files, or on the workers of a Dask `client`.

        Args:
            sources: A list, or a dict by site name, of files, directories of Parquet parts or frames.
            responses, covariates: Patterns of columns. With None, every other column is a covariate.
            clusters: The column whose label is shared by rows that are not independent.
            client: A Dask client, cluster or scheduler address.
            pins: For a site, the Dask resource of the workers that can read its file.
            columns: "same" rejects sites with different columns, and "common" keeps those that all have.
            reading: The other fields of `desparse.data.Selection`, such as `site`, `exclude` and `groups`.
        """
        self.check_parameters()
        selection = self.build_selection(
            responses=responses, covariates=covariates, cluster=clusters, **reading
        )
        with open_backend(sources, selection, self.memory, client, pins) as backend:
            return self.fit_backend(backend, selection, columns)

    def inspect_sites(
        self,
        sources: Any,
        responses: Any,
        covariates: Any = None,
        *,
        clusters: str | None = None,
        client: Any = None,
        pins: Mapping[str, str] | None = None,
        columns: str = "same",
        **reading: Any,
    ) -> dict[str, Any]:
        """What `fit_sites` would use, exclude and need with these arguments, without fitting."""
        self.check_parameters()
        selection = self.build_selection(
            responses=responses, covariates=covariates, cluster=clusters, **reading
        )
        opened = open_backend(sources, selection, self.memory, client, pins)
        with opened as backend, limit_threads(self.n_jobs):
            schemas = backend.get_site_schemas()
            layout, problem, sites, strategy = self._prepare_fit(backend, schemas, selection, columns)
            preview = replace(strategy, run=preview_exclusions)
            constants = find_sites_of_constants(schemas, layout)
            rounds = fit_response_groups(replace(problem, group_column=None), sites, preview, constants)
            diagnostics = build_diagnostics(*_run_rounds(rounds, backend, layout), layout, schemas)
        if selection.groups is not None:
            diagnostics["set_aside"].pop(layout.covariates[-1], None)
            layout = remove_last_source(layout)
        encoding = "covariates", "responses", "levels", "references", "transforms"
        return {
            **{name: diagnostics[name] for name in ("sites", "set_aside", "notes")},
            **{name: getattr(layout, name) for name in encoding},
            "memory_bytes": estimate_memory(problem, strategy.is_local * len(sites)),
            "rounds": self.get_expected_rounds(clustered=clusters is not None),
        }

    def fit_backend(
        self, backend: Backend, selection: Selection, columns: str = "same", min_differing: int = 0
    ) -> Self:
        """Fit through any backend. See `fit_sites` for `columns`, and `study.create` for `min_differing`."""
        self.check_parameters()
        with limit_threads(self.n_jobs):
            self._set_fitted_attributes(self._compute_result(backend, selection, columns, min_differing))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict from the sparse estimates, with the mean of the sites' intercepts.

        X has shape (rows, covariates), and the result (rows, responses), or (rows,) for a 1-D y.
        """
        check_is_fitted(self)
        predictor = self.result_.layout.encode_rows(X) @ self.coef_.T + self.intercept_
        return self._build_loss().apply_inverse_link(predictor)

    def check_parameters(self) -> None:
        """Raise `ParameterError` for an invalid parameter, before any row is read."""
        validate_parameters(self)

    def build_selection(self, **fields: Any) -> Selection:
        """How to read tables: the estimator's parameters, and these other fields."""
        names = "missing", "transforms", "categorical", "reference"
        return Selection(**{name: getattr(self, name) for name in names} | fields)

    def get_expected_rounds(self, clustered: bool) -> tuple[int, int]:
        """The usual range of rounds, with these parameters."""
        strategy, settings = self.methods[self.method], self.get_params()
        extra_count = fetch_count = 0
        if not strategy.is_local:
            extra_count += settings["fit_intercept"] == "common"  # the pooled means
            extra_count -= settings["variance"] != "robust" and self._build_loss().is_quadratic  # no sandwich
            fetch_count = _MAX_FETCH_ROUNDS * (settings["targets"] is not None)
        low, high = (count + extra_count + uses_folds(settings) for count in strategy.round_range)
        # A graph's cluster means take a round. An average needs them for its bias check and its removal.
        return low, high + fetch_count + (clustered and self.model_name == "graph") * (1 + strategy.is_local)

    @property
    def tests_(self) -> pd.DataFrame:
        """The declared tests, with a row for each test and response."""
        return pd.DataFrame(self.result_.tests, columns=_TEST_COLUMNS.split())

    def _build_loss(self) -> Loss:
        return get_loss_class(self.model_name)()

    def _extend_strategy(self, strategy: Strategy) -> Strategy:
        return strategy

    def _finalize_result(self, result: FitResult) -> FitResult:
        return result

    def _set_fitted_attributes(self, result: FitResult) -> None:
        rows = 0 if result.single_response else slice(None)
        self.result_, self.diagnostics_ = result, result.diagnostics
        self.n_iter_ = result.diagnostics["rounds"]
        self.coef_, self.intercept_ = result.coef[rows], result.intercept[rows]
        self.coef_inference_ = get_coefficients(result)
        inputs = result.layout.input_columns or result.layout.source_columns
        self.n_features_in_ = len(inputs)
        self.__dict__.pop("feature_names_in_", None)
        if any(name != f"x{index}" for index, name in enumerate(inputs)):
            self.feature_names_in_ = np.array(inputs, object)
        if result.thresholded_coef is not None:
            self.thresholded_coef_ = result.thresholded_coef[rows]
        if result.edges is not None:
            self.precision_, self.precision_inference_ = result.precision, result.edges

    def _prepare_fit(
        self, backend: Backend, schemas: list[SiteSchema], selection: Selection, columns: str
    ) -> tuple[DesignSpec, Problem, SiteSizes, Strategy]:
        """What would be fitted. It raises every error that needs no round."""
        layout = merge_schemas(schemas, selection, columns, bool(self.fit_intercept))
        modelled = layout if selection.groups is None else remove_last_source(layout)
        problem = build_problem(self.get_params(), modelled, self._build_loss(), self.model_name == "graph")
        if backend.is_partitioned and problem.fit_intercept is True:  # partitions are not sites
            problem = replace(problem, fit_intercept="common")
        sites = SiteSizes(
            {schema.site: schema.row_count for schema in schemas if schema.row_count},
            {schema.site: schema.cluster_count for schema in schemas if schema.cluster_count},
            sum(schema.shared_cluster_count or 0 for schema in schemas),
        )
        problem, strategy = replace(problem, df=sites.count_df(problem)), self.methods[self.method]
        self._check_sites(problem, sites, strategy)
        check_memory(problem, strategy.is_local * len(sites))
        binary_responses = find_binary_responses(schemas, layout)
        if names := problem.loss.validate_responses(binary_responses, sites.total_row_count):
            responses = [layout.column_indices[name] for name in names]
            strategy = wrap_strategy(strategy, _fit_without_intervals, responses=responses)
        if selection.groups is not None:
            problem = add_group_column(problem, self.method)
        return layout, problem, sites, self._extend_strategy(strategy)

    def _check_sites(self, problem: Problem, sites: SiteSizes, strategy: Strategy) -> None:
        if sites.cluster_counts and problem.variance != "robust":
            raise ParameterError(
                f"`variance={problem.variance!r}` assumes independent rows, and these are in clusters. "
                "Use `variance='robust'`."
            )
        if problem.df < _MIN_DF:
            raise InputError(
                f"Too few rows: {sites.total_row_count} sample(s) and {sites.total_row_count - problem.df} "
                f"intercept(s) leave {problem.df} residual degrees of freedom; at least {_MIN_DF} are "
                "required. Add rows or, if the sites are tiny, use `fit_intercept='common'`."
            )
        if sites.shared_cluster_count and (strategy.sums_local_variances or self.keep_sites):
            setting = f"method={self.method!r}" if strategy.sums_local_variances else "keep_sites=True"
            raise ParameterError(
                f"`{setting}` assumes independent sites, but some cluster labels occur at several sites. "
                "If they are different clusters, give them different labels. Otherwise use "
                "`method='pooled'`, without `keep_sites`."
            )

    def _compute_result(
        self, backend: Backend, selection: Selection, columns: str = "same", min_differing: int = 0
    ) -> FitResult:
        logger.info("Reading the sites' tables")
        schemas = backend.get_site_schemas()
        layout, problem, sites, strategy = self._prepare_fit(backend, schemas, selection, columns)
        if any(schema.imputed_counts for schema in schemas):
            check = partial(check_imputation_bias, schemas, layout)
            strategy = wrap_strategy(strategy, _fit_with_check, check=check)
        site_strategy = get_site_strategy(self.model_name) if self.keep_sites else None
        constants = find_sites_of_constants(schemas, layout)
        rounds = fit_response_groups(problem, sites, strategy, constants, site_strategy, min_differing)
        fit, statistics = _run_rounds(rounds, backend, layout)

        logger.info("Gathering the results")
        diagnostics = build_diagnostics(fit, statistics, layout, schemas)
        if not diagnostics["converged"]:
            warnings.warn(format_convergence_warning(diagnostics), ConvergenceWarning, stacklevel=3)
        settings = encode_parameter(self.get_params())
        result = build_fit_result(problem, layout, fit, diagnostics, self.model_name, settings)
        if comparison := next((group.comparison for group in fit.groups if group.comparison), None):
            result = remove_group_column(result, comparison.row_counts)
        return self._finalize_result(result)


def _fit_without_intervals(
    problem: Problem, sites: SiteSizes, run: Callable, responses: list[int]
) -> Rounds[RawFit]:
    fit = yield from run(problem, sites)
    return fit.apply_exclusions(problem, fit.exclusions | dict.fromkeys(responses, Reason("binary_response")))


def _fit_with_check(problem: Problem, sites: SiteSizes, run: Callable, check: Callable) -> Rounds[RawFit]:
    """The check precedes the exclusion of low-support targets, which can still bias other estimates."""
    fit = yield from run(problem, sites)
    check(problem, fit.coefficients)
    return fit


def _run_rounds(
    rounds: Rounds[GroupedFit], backend: Backend, layout: DesignSpec
) -> tuple[GroupedFit, CommunicationStats]:
    try:
        return run_on_backend(rounds, backend, layout)
    except ColumnError as error:
        names = format_columns(error.columns, (*layout.covariates, *layout.responses))
        raise InputError(str(error).format(columns=names)) from None
