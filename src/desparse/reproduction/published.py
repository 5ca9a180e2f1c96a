"""The values that the two papers publish, as records with the same labels as ours.

The graph paper is Nezakati and Pircalabelu (2024), and the Huber supplement is by Ma, Gao, Wang and Lian.
"""

from collections.abc import Iterator

from desparse.reproduction.store import Record

# Each line has the non-zero entries and then the zero ones, at K = 1 or at K = 5, 10 and 20.
_ERRORS = {
    (50_000, "Theta"): {
        "Full": (0.73, 4.75),
        "owAvg": (0.74, 0.78, 0.89, 4.86, 5.13, 5.59),
        "Top1": (1.00, 1.05, 1.19, 6.60, 6.95, 7.85),
        "sAvg": (1.07, 1.81, 2.94, 7.00, 10.44, 12.96),
        "wAvg": (0.75, 0.84, 1.32, 4.89, 5.42, 6.74),
        "SFull": (2.03, 0.38),
        "STop1": (2.13, 2.15, 2.20, 1.02, 1.19, 1.69),
        "SsAvg": (2.02, 1.82, 1.49, 3.12, 5.06, 6.06),
        "SwAvg": (1.99, 1.90, 1.68, 1.44, 1.95, 2.78),
    },
    (50_000, "Gamma"): {
        "Full": (1.09, 10.85),
        "owAvg": (1.11, 1.15, 1.23, 11.10, 11.44, 12.24),
        "Top1": (1.55, 1.63, 1.86, 15.43, 16.29, 18.54),
        "sAvg": (1.57, 2.02, 2.23, 15.67, 20.15, 22.23),
        "wAvg": (1.11, 1.16, 1.29, 11.12, 11.59, 12.89),
        "SFull": (4.74, 1.93),
        "STop1": (4.74, 4.74, 4.75, 1.99, 2.00, 2.04),
        "SsAvg": (4.75, 4.36, 3.97, 2.04, 2.27, 2.65),
        "SwAvg": (4.74, 4.61, 4.40, 1.93, 1.90, 1.93),
    },
    (25_000, "Theta"): {
        "Full": (1.00, 6.50),
        "owAvg": (1.03, 1.08, 1.18, 6.72, 7.15, 7.79),
        "Top1": (1.39, 1.46, 1.19, 9.12, 9.60, 7.85),
        "sAvg": (1.59, 2.88, 3.95, 10.27, 16.91, 20.15),
        "wAvg": (1.04, 1.25, 1.81, 6.80, 8.00, 10.10),
        "SFull": (2.74, 0.35),
        "STop1": (2.82, 2.84, 2.88, 1.31, 1.56, 2.28),
        "SsAvg": (2.54, 2.29, 2.04, 4.29, 7.37, 8.83),
        "SwAvg": (2.59, 2.45, 2.22, 1.93, 2.77, 4.01),
    },
    (25_000, "Gamma"): {
        "Full": (1.55, 15.43),
        "owAvg": (1.62, 1.74, 1.55, 16.18, 17.30, 14.28),
        "Top1": (2.21, 2.34, 2.67, 22.08, 23.33, 26.65),
        "sAvg": (2.42, 3.91, 7.09, 24.17, 39.04, 70.18),
        "wAvg": (1.63, 1.90, 3.38, 16.30, 18.93, 33.51),
        "SFull": (4.79, 1.82),
        "STop1": (4.80, 4.80, 4.80, 1.91, 1.93, 1.99),
        "SsAvg": (4.67, 4.23, 4.17, 2.03, 2.82, 3.11),
        "SwAvg": (4.75, 4.59, 4.51, 1.82, 1.84, 1.98),
    },
}
_COVERAGES = {
    (50_000, "Theta"): {
        "Full": (0.93, 0.93),
        "owAvg": (0.93, 0.93, 0.92, 0.95, 0.95, 0.95),
        "Top1": (0.94, 0.94, 0.94, 0.95, 0.95, 0.95),
        "sAvg": (0.92, 0.85, 0.71, 0.94, 0.92, 0.92),
        "wAvg": (0.94, 0.96, 0.91, 0.95, 0.97, 0.98),
    },
    (50_000, "Gamma"): {
        "Full": (0.95, 0.96),
        "owAvg": (0.95, 0.95, 0.95) * 2,
        "Top1": (0.95, 0.95, 0.95) * 2,
        "sAvg": (0.95, 0.94, 0.93) * 2,
        "wAvg": (0.96, 0.96, 0.97) * 2,
    },
    (25_000, "Theta"): {
        "Full": (0.94, 0.95),
        "owAvg": (0.94, 0.94, 0.95, 0.95, 0.96, 0.96),
        "Top1": (0.94, 0.94, 0.94, 0.96, 0.96, 0.95),
        "sAvg": (0.92, 0.89, 0.90, 0.94, 0.94, 0.97),
        "wAvg": (0.95, 0.98, 0.98, 0.97, 0.98, 0.98),
    },
    (25_000, "Gamma"): {
        "Full": (0.95, 0.95),
        "owAvg": (0.95, 0.95, 0.92, 0.95, 0.95, 0.94),
        "Top1": (0.95, 0.95, 0.95) * 2,
        "sAvg": (0.94, 0.92, 0.90) * 2,
        "wAvg": (0.96, 0.97, 0.98) * 2,
    },
}
_LENGTHS = {
    (50_000, "Theta"): {
        "Full": (0.02, 0.02),
        "owAvg": (0.02, 0.02, 0.02) * 2,
        "Top1": (0.02, 0.03, 0.02, 0.02, 0.03, 0.05),
        "sAvg": (0.02, 0.03, 0.04) * 2,
        "wAvg": (0.02, 0.02, 0.03) * 2,
    },
    (50_000, "Gamma"): {
        "Full": (0.06, 0.08),
        "owAvg": (0.06, 0.06, 0.06) * 2,
        "Top1": (0.09, 0.08, 0.09) * 2,
        "sAvg": (0.09, 0.10, 0.10) * 2,
        "wAvg": (0.06, 0.06, 0.07) * 2,
    },
    (25_000, "Theta"): {
        "Full": (0.02, 0.02),
        "owAvg": (0.02, 0.03, 0.03) * 2,
        "Top1": (0.03, 0.04, 0.03) * 2,
        "sAvg": (0.04, 0.06, 0.08) * 2,
        "wAvg": (0.03, 0.04, 0.06) * 2,
    },
    (25_000, "Gamma"): {
        "Full": (0.08, 0.08),
        "owAvg": (0.08, 0.09, 0.07) * 2,
        "Top1": (0.11, 0.12, 0.14) * 2,
        "sAvg": (0.12, 0.17, 0.27) * 2,
        "wAvg": (0.09, 0.12, 0.20) * 2,
    },
}
# The significant entries at K = 3, 5 and 10, and then the percentage of Full's that they include.
_DISCOVERIES = {
    "Gamma": {
        "Full": (964, 100),
        "owAvg": (897, 832, 828, 83, 78, 71),
        "Top1": (300, 290, 295, 26, 25, 19),
        "sAvg": (817, 466, 234, 76, 43, 23),
        "wAvg": (888, 948, 1334, 84, 79, 81),
    },
    "Theta": {
        "Full": (6564, 100),
        "owAvg": (6168, 5917, 5535, 90, 86, 81),
        "Top1": (3095, 2966, 2655, 47, 45, 40),
        "sAvg": (5234, 2923, 1914, 78, 44, 29),
        "wAvg": (6120, 5463, 4169, 89, 81, 63),
    },
}
# The counts for permuted columns in section 7, which does not specify K.
_FALSE_DISCOVERIES = {
    "Gamma": {"owAvg": 10, "sAvg": 10, "wAvg": 84},
    "Theta": {"owAvg": 0, "Top1": 0, "sAvg": 0, "wAvg": 0},
}
PERMUTATION_RECORDS = [
    {"matrix": matrix, "estimator": name, "K": K, "measure": "significant", "value": count}
    for matrix, counts in _FALSE_DISCOVERIES.items()
    for name, count in counts.items()
    for K in (3, 5, 10)
]
NO_COVARIATE_RECORDS = [{"graph": "without covariates", "measure": "lasso edges", "value": 37_376}]

TIMED_DESIGNS = ((200, 5), (300, 5), (400, 5), (200, 20), (200, 50))
"""The (p, M) of Table S1."""
_SECONDS = {
    "averaged lasso": (0.385, 0.727, 1.205, 0.386, 0.341),
    "surrogate lasso": (0.187, 0.250, 0.290, 0.423, 0.524),
    "pooled lasso": (0.641, 1.110, 1.370, 1.877, 4.218),
    "SADL": (12.013, 30.336, 57.371, 11.767, 11.527),
    "SCDL": (11.363, 24.065, 27.358, 12.375, 13.513),
    "golden": (21.376, 82.519, 525.312, 34.744, 60.045),
}
TIMING_RECORDS = [
    {"estimator": name, "p": p, "M": M, "measure": "seconds", "value": value}
    for name, values in _SECONDS.items()
    for (p, M), value in zip(TIMED_DESIGNS, values)
]

SELECTION_DESIGNS = ((200, 5), (400, 5), (600, 5), (200, 10), (200, 20))
"""The (p, M) of Table S2, in which C is 6 throughout."""
_FALSE_SELECTIONS = {
    ("squared", "SADL"): (0.008, 0, 0.002, 0, 0),
    ("squared", "SCDL"): (0.006, 0.002, 0.014, 0, 0),
    ("squared", "golden"): (0.002, 0, 0.004, 0, 0),
    ("Huber", "SADL"): (0, 0, 0.006, 0, 0),
    ("Huber", "SCDL"): (0, 0.004, 0.002, 0, 0),
    ("Huber", "golden"): (0.004, 0, 0, 0, 0),
}
SELECTION_RECORDS = [
    {"loss": loss, "estimator": name, "p": p, "M": M, "measure": measure, "value": value}
    for (loss, name), values in _FALSE_SELECTIONS.items()
    for (p, M), false_count in zip(SELECTION_DESIGNS, values)
    for measure, value in (("C", 6), ("IC", false_count))
]


def get_simulation_records(row_count: int) -> list[Record]:
    """Tables 1 and 2 of the graph paper for 50,000 rows, or Tables 4 and 5 for 25,000."""
    return [
        {"matrix": matrix, "measure": measure} | record
        for measure, table in (("error", _ERRORS), ("coverage", _COVERAGES), ("length", _LENGTHS))
        for matrix in ("Theta", "Gamma")
        for record in _unpack_table(table[row_count, matrix], "entries", ("non-zero", "zero"), (5, 10, 20))
    ]


def get_discovery_records() -> list[Record]:
    """Table 3 of the graph paper."""
    return [
        {"matrix": matrix} | record
        for matrix, lines in _DISCOVERIES.items()
        for record in _unpack_table(lines, "measure", ("significant", "% of Full's"), (3, 5, 10))
    ]


def _unpack_table(lines: dict, label: str, levels: tuple, site_counts: tuple) -> Iterator[Record]:
    for name, values in lines.items():
        keys = [(level, K) for level in levels for K in (site_counts if len(values) > 2 else (1,))]
        for (level, K), value in zip(keys, values, strict=True):
            yield {"estimator": name, "K": K, label: level, "value": value}
