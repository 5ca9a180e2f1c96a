"""Covariance, precision and coefficient matrices for simulation designs."""

from collections.abc import Sequence

import numpy as np

from desparse.exceptions import ParameterError

Seed = int | Sequence[int] | np.random.Generator


def make_toeplitz(dimension: int, correlation: float) -> np.ndarray:
    """The (dimension, dimension) correlation matrix with entries `correlation ** |a - b|`.

    >>> make_toeplitz(3, 0.5)[0].tolist()
    [1.0, 0.5, 0.25]
    """
    return float(correlation) ** _compute_lags(dimension)


def make_equicorrelation(dimension: int, correlation: float) -> np.ndarray:
    """The (dimension, dimension) correlation matrix whose off-diagonal entries are all `correlation`.

    >>> make_equicorrelation(3, 0.5)[0].tolist()
    [1.0, 0.5, 0.5]
    """
    return np.where(_compute_lags(dimension) == 0, 1.0, correlation)


def make_chain_precision(dimension: int, strength: float = 0.4) -> np.ndarray:
    """The (dimension, dimension) tridiagonal precision matrix: 1 on the diagonal, and `strength` beside it.

    >>> make_chain_precision(3)[0].tolist()
    [1.0, 0.4, 0.0]
    """
    return np.eye(dimension) + strength * (_compute_lags(dimension) == 1)


def draw_paper_precision(dimension: int, density: float = 0.01, *, seed: Seed) -> np.ndarray:
    """Draw the graph paper's precision matrix, of shape (dimension, dimension).

    Each ordered pair is linked with probability `density`, so about twice that fraction are edges.
    Each row's links are scaled to an absolute sum of 2/3, and the matrix is averaged with its transpose.

    >>> precision = draw_paper_precision(200, seed=0)
    >>> round(float(np.mean(precision[np.triu_indices(200, 1)] != 0)), 2)
    0.02
    """
    rng = np.random.default_rng(seed)
    while True:
        links = _draw_sparse_uniform(rng, (dimension, dimension), density, 0.5)
        np.fill_diagonal(links, 0)
        sums = 1.5 * np.abs(links).sum(axis=1, keepdims=True)
        links /= np.where(sums > 0, sums, 1)
        precision = np.eye(dimension) + (links + links.T) / 2
        # The scaling bounds rows but not columns, so a rare hub makes the matrix indefinite.
        if np.linalg.eigvalsh(precision)[0] > 0:
            return precision


def draw_paper_coef(
    precision: np.ndarray, covariate_count: int, density: float = 0.01, *, seed: Seed
) -> np.ndarray:
    """Draw the graph paper's coefficients, of shape (len(precision), covariate_count).

    A fraction `density` is non-zero, with magnitudes uniform from the smallest one in `precision` to 1.

    >>> coef = draw_paper_coef(make_chain_precision(30), 20, density=0.1, seed=0)
    >>> coef.shape, bool(np.abs(coef[coef != 0]).min() >= 0.4)
    ((30, 20), True)
    """
    low = np.abs(precision[precision != 0]).min(initial=1.0)
    return _draw_sparse_uniform(np.random.default_rng(seed), (len(precision), covariate_count), density, low)


def _compute_lags(dimension: int) -> np.ndarray:
    return np.abs(np.subtract.outer(np.arange(dimension), np.arange(dimension)))


def _draw_sparse_uniform(
    rng: np.random.Generator, shape: tuple[int, int], density: float, low: float
) -> np.ndarray:
    if not 0 <= density <= 1:
        raise ParameterError(f"`density={density!r}` must be a probability, from 0 to 1.")
    values = rng.uniform(low, 1, shape) * rng.choice([-1.0, 1.0], shape)
    return np.where(rng.random(shape) < density, values, 0.0)
