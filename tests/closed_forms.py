"""Dense reference implementations of formulas that several tests use."""

import numpy as np
from scipy import linalg


def compute_hat_matrix(design):
    return design @ np.linalg.pinv(design)


def build_cluster_power(hat, clusters, power):
    """The block-diagonal matrix of (I - H_g)^power."""
    blocks = (
        np.eye(rows.sum()) - hat[np.ix_(rows, rows)] for rows in np.unique(clusters)[:, None] == clusters
    )
    return linalg.block_diag(*(linalg.fractional_matrix_power(block, power).real for block in blocks))


def sum_by_cluster(values, clusters):
    """Sum along the first axis."""
    return np.tensordot(np.unique(clusters)[:, None] == clusters, values, 1)


def count_effective_rows(variances):
    """Kish's effective number of rows or clusters, for scores with these variances."""
    return variances.sum(axis=0) ** 2 / (variances**2).sum(axis=0)
