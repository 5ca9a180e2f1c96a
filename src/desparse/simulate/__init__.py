"""Seeded data with known parameters: the designs of the two papers, and variations on them.

>>> sample = graph_design(unbalanced_split(1000, 5), responses=20, covariates=10, seed=0)
>>> sample.X.shape, sample.Y.shape
((1000, 10), (1000, 20))
"""

from desparse.simulate.designs import ERRORS, Sample, graph_design, huber_design, unbalanced_split
from desparse.simulate.matrices import make_chain_precision, make_equicorrelation, make_toeplitz

__all__ = [
    "ERRORS",
    "Sample",
    "graph_design",
    "huber_design",
    "make_chain_precision",
    "make_equicorrelation",
    "make_toeplitz",
    "unbalanced_split",
]
