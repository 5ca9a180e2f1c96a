"""A real table as a population: its unpenalised fit is the truth, and samples are drawn with replacement.

Each population has two versions. In the second, half of the entries have been made exactly zero.
"""

from functools import cache, cached_property

import numpy as np
from real_tables import RealTable

from desparse.solvers import refit_precision

STRONG_FRACTION = 0.03
_TAU_STEPS = 4
"""The Huber slopes are solved at so many values of tau for each doubling, and interpolated."""


class Population:
    """The rows of a table, and how to resample them."""

    def __init__(self, table: RealTable) -> None:
        self.table = table
        labels = np.arange(len(table.covariates)) if table.clusters is None else table.clusters.factorize()[0]
        self.units = np.argsort(labels, kind="stable").reshape(
            labels.max() + 1, -1
        )  # the panels are balanced

    def draw_rows(self, rng, row_count):
        """The indices of a sample, and each row's unit: itself, or its cluster."""
        chosen = self.units[rng.integers(len(self.units), size=round(row_count / self.units.shape[1]))]
        return chosen.ravel(), np.repeat(np.arange(len(chosen)), chosen.shape[1])


class RegressionPopulation(Population):
    """The slopes of least squares, or of Huber's loss at any tau."""

    def __init__(self, table: RealTable) -> None:
        super().__init__(table)
        self.X = table.covariates.to_numpy(float)
        self.Y = table.responses.to_numpy(float).reshape(len(self.X), -1)[:, :2]
        self.basis, triangle = np.linalg.qr(np.c_[np.ones(len(self.X)), self.X])
        self.to_slopes = np.linalg.inv(triangle)[1:]
        self.null = np.broadcast_to(np.arange(self.X.shape[1]) % 2 == 1, (self.Y.shape[1], self.X.shape[1]))
        self.solve_huber = cache(self.solve_huber)

    def solve_huber(self, response, step):
        """By iteratively reweighted least squares, which shares no code with the package."""
        y, tau = self.Y[:, response], 2 ** (step / _TAU_STEPS)
        coef = self.basis.T @ y
        for _ in range(500):
            residuals = y - self.basis @ coef
            weights = tau / np.maximum(np.abs(residuals), tau)
            change = np.linalg.solve(
                (self.basis.T * weights) @ self.basis, self.basis.T @ (weights * residuals)
            )
            coef = coef + change
            if np.linalg.norm(change) < 1e-3 * tau:
                break
        return self.to_slopes @ coef

    def compute_slopes(self, taus=None):
        """A row for each response."""
        if taus is None:
            return (self.to_slopes @ (self.basis.T @ self.Y)).T
        steps, fractions = np.divmod(_TAU_STEPS * np.log2(taus), 1)
        return np.array(
            [
                (1 - fraction) * self.solve_huber(row, step) + fraction * self.solve_huber(row, step + 1)
                for row, (step, fraction) in enumerate(zip(steps, fractions))
            ]
        )

    def find_strongest(self, slopes):
        """By each slope's size in standard errors."""
        noise = (self.Y - self.basis @ (self.basis.T @ self.Y)).std(axis=0)
        return mark_strongest(np.abs(slopes) / np.outer(noise, np.linalg.norm(self.to_slopes, axis=1)))


class NetworkPopulation(Population):
    """The precision matrix of the table's nodes."""

    @cached_property
    def versions(self):
        """The rows and precision matrix of each version. A linear map near the identity makes the zeros."""
        Y = self.table.nodes.to_numpy(float)
        Y = (Y - Y.mean(axis=0)) / Y.std(axis=0)
        covariance = Y.T @ Y / len(Y)
        precision = np.linalg.inv(covariance)
        strength = np.abs(compute_partial_correlations(precision))
        kept = strength > np.median(strength[np.triu_indices(len(strength), 1)])
        sparse = refit_precision(covariance, kept + len(kept) * np.eye(len(kept)), max_iter=10**5).precision
        root = np.linalg.cholesky(precision)
        values, vectors = np.linalg.eigh(root.T @ np.linalg.inv(sparse) @ root)
        mapped = Y @ root @ (vectors * np.sqrt(values)) @ vectors.T @ np.linalg.inv(root)
        return (Y, precision), (mapped, sparse)


def compute_partial_correlations(precision):
    root = np.sqrt(np.diag(precision))
    return -precision / np.outer(root, root)


def mark_strongest(strength):
    return strength >= np.quantile(strength, 1 - STRONG_FRACTION, method="lower")
