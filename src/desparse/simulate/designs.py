"""Samples from known models, split into sites."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from desparse.exceptions import ParameterError, format_names
from desparse.simulate.matrices import Seed, draw_paper_coef, draw_paper_precision, make_toeplitz

ErrorSampler = Callable[[np.random.Generator, np.ndarray], np.ndarray]

ERRORS: dict[str, ErrorSampler] = {
    "normal": lambda rng, X: rng.standard_normal(len(X)),
    "t3": lambda rng, X: rng.standard_t(3, len(X)),
    "pareto": lambda rng, X: 2 * (rng.pareto(4, len(X)) - 1 / 3),
    "chi2": lambda rng, X: rng.chisquare(3, len(X)) - 3,
    "lognormal": lambda rng, X: rng.lognormal(size=len(X)) - np.exp(0.5),
    "mixture": lambda rng, X: np.where(
        rng.random(len(X)) < 0.5, rng.standard_normal(len(X)), rng.standard_t(3, len(X))
    ),
    "cauchy": lambda rng, X: rng.standard_cauchy(len(X)),
    "heteroskedastic": lambda rng, X: rng.standard_normal(len(X)) * (0.25 + 0.75 * X[:, 0] ** 2),
    "chi2-heteroskedastic": lambda rng, X: ERRORS["chi2"](rng, X) * np.exp(X[:, 0] / 2),
    "lognormal-heteroskedastic": lambda rng, X: ERRORS["lognormal"](rng, X) * np.exp(X[:, 0] / 2),
}
"""The error distributions of `huber_design`, centred if they have a mean."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Simulated rows and the true parameters, in the shapes of the estimators' inputs and outputs.

    Attributes:
        X: The covariates, of shape (rows, covariates).
        Y: The responses, of shape (rows, responses), or (rows,) for one.
        sites: The site labels, of shape (rows,): "site1", "site2" and so on, zero-padded so that they sort.
        coef: The true coefficients, shaped like `coef_`.
        precision: The true precision matrix of the noise, if there are several responses.

    >>> huber_design([2, 1], covariates=8, seed=0).sites.tolist()
    ['site1', 'site1', 'site2']
    """

    X: np.ndarray
    Y: np.ndarray
    sites: np.ndarray
    coef: np.ndarray
    precision: np.ndarray | None = None


def unbalanced_split(rows: int, sites: int) -> list[int]:
    """The graph paper's row counts: (55 - K)% of the rows, (60 - K)% of the rest, then equal parts.

    Args:
        rows: The total number of rows.
        sites: The number of sites K, from 1 to 54.

    >>> unbalanced_split(1000, 5)
    [500, 275, 75, 75, 75]
    """
    if not 1 <= sites < 55:
        raise ParameterError(f"`sites={sites}` must be 1 to 54: the first site has (55 - K)% of the rows.")
    sizes = [rows * (55 - sites) // 100]
    sizes = [*sizes, (rows - sizes[0]) * (60 - sites) // 100][: sites - 1]
    other_count = sites - len(sizes)
    quotient, remainder = divmod(rows - sum(sizes), other_count)
    sizes += [quotient + (index < remainder) for index in range(other_count)]
    if min(sizes) < 1:
        raise ParameterError(f"`rows={rows}` leaves a site empty. Increase it, or decrease `sites={sites}`.")
    return sizes


def make_site_labels(sizes: Sequence[int]) -> np.ndarray:
    """The site label of each row, for sites with these row counts."""
    if np.ndim(sizes) != 1 or not len(sizes) or min(sizes) < 1:
        raise ParameterError(f"`sizes={sizes!r}` must list each site's row count (>= 1), as in [100, 50].")
    width = len(str(len(sizes)))
    return np.repeat([f"site{number:0{width}}" for number in range(1, len(sizes) + 1)], sizes)


def graph_design(
    sizes: Sequence[int],
    responses: int,
    covariates: int,
    *,
    seed: Seed,
    precision: ArrayLike | None = None,
    coef: ArrayLike | None = None,
    density: float = 0.01,
    correlation: float = 0.9,
    noise_df: float | None = None,
) -> Sample:
    """The graph paper's design: Y = X coef' + noise, with no intercept.

    The rows depend on `sizes` only through their sum, so one seed gives the same rows under every split.

    Args:
        sizes: The row count of each site.
        responses: The number of responses.
        covariates: The number of covariates.
        seed: An integer, a sequence of integers or a NumPy generator.
        precision: The noise precision, of shape (responses, responses). None draws the paper's.
        coef: The coefficients, of shape (responses, covariates). None draws the paper's.
        density: The probability of a non-zero entry, in a `precision` or `coef` that is drawn.
        correlation: The correlation of adjacent covariates, which are Gaussian with a Toeplitz covariance.
        noise_df: The degrees of freedom of multivariate t noise with the same precision. None is Gaussian.

    >>> sample = graph_design([300, 100], responses=8, covariates=5, seed=0, density=0.2)
    >>> sample.Y.shape, sample.coef.shape, sample.precision.shape
    ((400, 8), (8, 5), (8, 8))
    """
    if noise_df is not None and not 2 < noise_df < np.inf:
        raise ParameterError(f"`noise_df={noise_df!r}` must be finite and > 2, for the precision to exist.")
    sites, rng = make_site_labels(sizes), np.random.default_rng(seed)
    precision = draw_paper_precision(responses, density, seed=rng) if precision is None else precision
    precision = _validate_array("precision", precision, (responses, responses))
    root = np.linalg.inv(_compute_cholesky("precision", precision))
    coef = draw_paper_coef(precision, covariates, density, seed=rng) if coef is None else coef
    coef = _validate_array("coef", coef, (responses, covariates))
    X = _draw_gaussian(rng, len(sites), make_toeplitz(covariates, correlation))
    Y = rng.standard_normal((len(sites), responses)) @ root
    if noise_df is not None:
        Y *= np.sqrt((noise_df - 2) / rng.chisquare(noise_df, (len(sites), 1)))
    Y += X @ coef.T
    return Sample(X, Y, sites, coef, precision)


def huber_design(
    sizes: Sequence[int],
    covariates: int,
    *,
    seed: Seed,
    errors: str | ErrorSampler = "t3",
    coef: ArrayLike | None = None,
    covariance: ArrayLike | None = None,
    outliers: float = 0.0,
    shift: float = 10.0,
    intercept: float = 1.0,
) -> Sample:
    """The Huber paper's design: one response, Y = intercept + X coef + errors.

    Its supplement states the errors and outliers. The default covariates and slopes are our own choice.

    Args:
        sizes: The row count of each site.
        covariates: The number of covariates.
        seed: An integer, a sequence of integers or a NumPy generator.
        errors: "normal", "t3", "pareto" (scale 2, shape 4), "chi2" (3 degrees of freedom), "lognormal",
            "mixture" (half normal and half t3) or "cauchy". Three more depend on the first covariate x:
            "heteroskedastic" is normal times 0.25 + 0.75 x^2, and "chi2-heteroskedastic" and
            "lognormal-heteroskedastic" are those errors times exp(x/2). Or a function of (generator, X).
        coef: The slopes, of shape (covariates,). None makes the first five 1, and the rest 0.
        covariance: The covariance of X, of shape (covariates, covariates). None is 0.5 ** |a - b|.
        outliers: The fraction of the rows, chosen at random, that are outliers.
        shift: The value added to the response of each outlier.
        intercept: The true intercept.

    >>> sample = huber_design([100] * 5, covariates=200, seed=0, errors="lognormal", outliers=0.05)
    >>> sample.X.shape, sample.Y.shape, np.flatnonzero(sample.coef).tolist()
    ((500, 200), (500,), [0, 1, 2, 3, 4])
    """
    if not callable(errors) and errors not in ERRORS:
        raise ParameterError(f"`errors={errors!r}` must be one of {format_names(ERRORS, len(ERRORS))}.")
    if not 0 <= outliers <= 1:
        raise ParameterError(f"`outliers={outliers!r}` must be a fraction of the rows, from 0 to 1.")
    sites, rng = make_site_labels(sizes), np.random.default_rng(seed)
    coef = _validate_array("coef", np.arange(covariates) < 5 if coef is None else coef, (covariates,))
    covariance = make_toeplitz(covariates, 0.5) if covariance is None else covariance
    X = _draw_gaussian(rng, len(sites), _validate_array("covariance", covariance, (covariates, covariates)))
    Y = intercept + X @ coef + (errors if callable(errors) else ERRORS[errors])(rng, X)
    Y[rng.choice(len(Y), round(outliers * len(Y)), replace=False)] += shift
    return Sample(X, Y, sites, coef)


def _validate_array(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(values, float)
    if array.shape != shape or not np.isfinite(array).all():
        raise ParameterError(f"`{name}` must be finite and of shape {shape}. Its shape is {array.shape}.")
    return array


def _compute_cholesky(name: str, matrix: np.ndarray) -> np.ndarray:
    if np.allclose(matrix, matrix.T):
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(matrix)
    raise ParameterError(f"`{name}` must be symmetric and positive definite. Reduce its correlations.")


def _draw_gaussian(rng: np.random.Generator, row_count: int, covariance: np.ndarray) -> np.ndarray:
    return rng.standard_normal((row_count, len(covariance))) @ _compute_cholesky("covariance", covariance).T
