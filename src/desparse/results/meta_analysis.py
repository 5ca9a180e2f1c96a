"""Heterogeneity between sites: a meta-analysis of their local estimates, entry by entry."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special
lazy import pandas as pd

from desparse.exceptions import ParameterError, format_names
from desparse.results.fit_result import FitResult
from desparse.results.inference import Inference
from desparse.results.network import PartialCorrelations, convert_to_reported_scale
from desparse.utils.student import combine_df

_MAX_NEWTON_STEPS = 100


@dataclass(frozen=True, eq=False, repr=False)
class RandomEffects(Inference):
    """The mean of effects that vary between sites. Its intervals are Hartung and Knapp's."""


@dataclass(frozen=True, eq=False, repr=False)
class AveragedCorrelations(Inference):
    """Partial correlations averaged on Fisher's scale, where their tests and intervals are computed."""

    fisher: Inference = field(kw_only=True)

    @cached_property
    def z(self) -> np.ndarray:
        return self.fisher.z

    def conf_int(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.fisher.conf_int(level)
        return np.tanh(low), np.tanh(high)


class SiteComparison:
    """The sites' local estimates and their heterogeneity. Arrays have the shape of the estimate.

    An entry is compared over the sites that can estimate it, and is NaN if there are fewer than two.
    Partial correlations are compared on Fisher's scale, where weights do not depend on the estimates.
    The parameters `level`, `adjust` and `family` are those of `Inference.table`.

    Attributes:
        overall: The fit to all sites, as an `Inference`.
        sites: Each site's local `Inference`, by name.
        site_count: The number of sites that estimate each entry.

    >>> import desparse as ds
    >>> random = np.random.default_rng(0)
    >>> X, sites = random.normal(size=(600, 4)), np.repeat(["a", "b", "c"], 200)
    >>> y = X[:, 0] + X[:, 1] * (sites == "c") + random.normal(size=600)
    >>> comparison = ds.DebiasedLasso(keep_sites=True).fit(X, y, sites=sites).compare_sites()
    >>> comparison.table().sort_values("q_p_value")["covariate"].iloc[0]
    'x1'
    """

    def __init__(self, overall: Inference, sites: Mapping[str, Inference]) -> None:
        self.overall, self.sites = overall, dict(sites)
        shape = (len(sites), *overall.estimate.shape)
        scaled = [_get_effect_sizes(site) for site in sites.values()]
        estimates, errors = (np.reshape(arrays, shape) for arrays in zip(*scaled))
        variances = errors**2
        valid = variances > 0
        self.site_count = valid.sum(axis=0)
        # An infinite variance gives no weight.
        self._estimates, self._variances = np.where(valid, estimates, 0.0), np.where(valid, variances, np.inf)
        self._dfs = np.where(valid, np.reshape([site.df for site in sites.values()], shape), np.inf)

    def __repr__(self) -> str:
        count = self.overall.count_entries(self.p_adjusted() <= 0.05)
        return f"<SiteComparison: {len(self.sites)} sites, which differ in {count} entries (Holm, 5%)>"

    @property
    def weights(self) -> np.ndarray:
        """The inverse variances, of shape (sites, *estimate.shape); zero where a site has no estimate."""
        return 1 / self._variances

    @cached_property
    def df(self) -> np.ndarray:
        """The number of sites minus one."""
        return np.where(self.site_count > 1, self.site_count - 1, np.nan)

    @cached_property
    def q(self) -> np.ndarray:
        """Cochran's Q: the sum of the sites' squared distances from their mean, in standard errors."""
        _, _, q = _compute_weighted_moments(self._estimates, self.weights)
        return np.where(self.site_count > 1, q, np.nan)

    @cached_property
    def p_value(self) -> np.ndarray:
        """Welch's F test that all sites have the same effect, unadjusted.

        It accounts for the sampling error of the sites' variances. Without that error, Q is chi-square.
        """
        fractions = self.weights / _compute_weighted_moments(self._estimates, self.weights)[1]
        noise = np.sum((1 - fractions) ** 2 / self._dfs, axis=0) / (self.df * (self.df + 2))
        statistic = self.q / (self.df * (1 + 2 * (self.df - 1) * noise))
        welch = special.fdtrc(self.df, 1 / (3 * np.where(noise > 0, noise, np.nan)), statistic)
        return np.where(noise > 0, welch, special.chdtrc(self.df, self.q))

    def p_adjusted(self, adjust: str = "holm", family: str = "all") -> np.ndarray:
        """`p_value`, adjusted as in `Inference.p_adjusted`."""
        return self.overall.adjust_p_values(self.p_value, adjust, family)

    @property
    def i_squared(self) -> np.ndarray:
        """The fraction of the variation between sites that is not sampling error, from 0 to 1."""
        return 1 - self.df / np.maximum(self.q, self.df)

    @cached_property
    def between_variance(self) -> np.ndarray:
        """The variance of the true effect between sites, by Paule and Mandel's rule."""
        between, mask = np.where(self.site_count > 1, 0.0, np.nan), self.q > self.df
        between[mask] = _solve_paule_mandel(self._estimates[:, mask], self._variances[:, mask], self.df[mask])
        return between

    @cached_property
    def random_effects(self) -> Inference:
        """The mean effect over the population of sites that these were drawn from."""
        weights = 1 / (self._variances + self.between_variance)
        mean, weight, q = _compute_weighted_moments(self._estimates, weights)
        variance = q / (self.df * weight)
        fields = self._build_fields(mean, variance, "it needs two sites with different estimates")
        return _invert_fisher_transform(RandomEffects(**fields, df=self.df))

    def without(self, site: str) -> Inference:
        """The inverse-variance mean of the local estimates of all sites except `site`. It is not a refit."""
        if str(site) not in self.sites:
            raise ParameterError(f"`site={site!r}` has no local fit. Use one of {format_names(self.sites)}.")
        others = np.array([name != str(site) for name in self.sites])
        mean, weight, _ = _compute_weighted_moments(self._estimates[others], self.weights[others])
        fields = self._build_fields(mean, 1 / weight, "no other site has enough information on it")
        df = combine_df(self.weights[others], self._dfs[others])
        return _invert_fisher_transform(Inference(**fields, df=df))

    def table(self, level: float = 0.95, adjust: str = "holm", family: str = "all") -> pd.DataFrame:
        """A row for each entry: the heterogeneity test, and the random-effects mean with its interval."""
        random_effects = self.random_effects
        low, high = random_effects.conf_int(level)
        statistics = {
            "sites": self.site_count,
            "q": self.q,
            "q_p_value": self.p_value,
            "q_p_adjusted": self.p_adjusted(adjust, family),
            "i_squared": self.i_squared,
            "between_variance": self.between_variance,
            "random_estimate": random_effects.estimate,
            "random_std_error": random_effects.std_error,
            "random_p_value": random_effects.p_value,
            "random_ci_low": low,
            "random_ci_high": high,
            "note": random_effects.note,
        }
        return self.overall.build_frame(statistics, *self.overall.get_entry_indices())

    def site_table(self, level: float = 0.95, adjust: str = "holm", family: str = "all") -> pd.DataFrame:
        """The concatenated `table` of every site."""
        tables = {name: site.table(level, adjust, family) for name, site in self.sites.items()}
        return stack_tables("site", tables)

    def leave_one_out(self, level: float = 0.95, adjust: str = "holm", family: str = "all") -> pd.DataFrame:
        """The concatenated `table` of `without` each site in turn."""
        tables = {name: self.without(name).table(level, adjust, family) for name in self.sites}
        return stack_tables("left_out", tables)

    def _build_fields(self, estimate: np.ndarray, variance: np.ndarray, reason: str) -> dict[str, Any]:
        """The fields of an `Inference` like `overall`, whose excluded entries stay excluded."""
        estimable = np.isfinite(self.overall.std_error)
        valid = estimable & (variance > 0)
        shared = ("kind", "row_names", "column_names", "listed", "tested")
        return {name: getattr(self.overall, name) for name in shared} | {
            "estimate": np.where(valid, estimate, np.nan),
            "std_error": np.sqrt(np.where(valid, variance, np.nan)),
            "note": np.where(estimable & ~valid, f"not estimable: {reason}", self.overall.note),
            "converged": all(site.converged for site in self.sites.values()),
        }


def build_site_comparison(result: FitResult, overall: Inference) -> SiteComparison:
    """Compare the sites on `overall`: the coefficients of `result`, or its edges on either scale."""
    sites = result.site_edges if overall.is_graph else result.site_coefficients
    convert = Inference.squeeze_response if overall.estimate.ndim == 1 else convert_to_reported_scale
    sites = {name: convert(site) for name, site in sites.items()}
    return SiteComparison(convert_to_reported_scale(overall), sites)


def _get_effect_sizes(site: Inference) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(site, PartialCorrelations):
        return np.arctanh(np.where(site.fisher_error > 0, site.estimate, np.nan)), site.fisher_error
    return site.estimate, site.std_error


def _invert_fisher_transform(mean: Inference) -> Inference:
    if mean.kind != "partial_correlation":
        return mean
    estimate = np.tanh(mean.estimate)
    unchanged = {item.name: getattr(mean, item.name) for item in dataclasses.fields(Inference)}
    changed = {"estimate": estimate, "std_error": mean.std_error * (1 - estimate**2)}
    return AveragedCorrelations(**unchanged | changed, fisher=mean)


def _compute_weighted_moments(estimates: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """The mean over sites, the total weight, and the weighted sum of squares about the mean."""
    total = weights.sum(axis=0)
    total = np.where(total > 0, total, np.nan)
    mean = (weights * estimates).sum(axis=0) / total
    return mean, total, (weights * (estimates - mean) ** 2).sum(axis=0)


def _solve_paule_mandel(estimates: np.ndarray, variances: np.ndarray, df: np.ndarray) -> np.ndarray:
    """The variance to add to each site's so that Q falls to `df`.

    Newton's method on 1 / Q, which is concave and nearly linear, converges from zero in a few steps.
    """
    between, active = np.zeros(len(df)), np.arange(len(df))
    for _ in range(_MAX_NEWTON_STEPS):
        effects, weights = estimates[:, active], 1 / (variances[:, active] + between[active])
        mean, _, q = _compute_weighted_moments(effects, weights)
        excess = q / df[active] - 1
        between[active] += excess * q / ((weights * (effects - mean)) ** 2).sum(axis=0)
        if not len(active := active[excess > 1e-8]):
            break
    return between


def stack_tables(label: str, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=[label, None]).reset_index(label).reset_index(drop=True)
