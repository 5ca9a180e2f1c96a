"""Plots of all tests: the heat map and the Q-Q plot."""

import numpy as np
from scipy import special

from desparse.report.charts.marks import BLACK, Axis, Chart, Heatmap, Mark, Points, build_reference_line
from desparse.report.formatting import QUANTITY_NAMES, format_count, truncate_name
from desparse.report.ranking import Ranking
from desparse.results import Inference

_Z_LIMITS = (8, 20)
_MAX_CELL_COUNT = 210
_NAME_SPACING = 9.0
_MAX_LOG_P = 30.0
_CLIPPED_LABEL = f"p < 1e-{_MAX_LOG_P:.0f}"
_MAX_POINT_COUNT = 400
_MIN_INFLATION_TEST_COUNT = 100


def build_heatmap_chart(inference: Inference) -> Chart:
    """The z-scores, in column order. A large matrix is downsampled to the extreme of each block."""
    z = np.atleast_2d(inference.z)[:, inference.listed]
    if inference.is_graph:
        np.fill_diagonal(z, np.nan)
    row_count, column_count = z.shape
    block_height, block_width = (-(-count // _MAX_CELL_COUNT) for count in z.shape)
    width = min(400.0, 22.0 * column_count)
    height = width if inference.is_graph else min(280.0, 22.0 * row_count)
    column_names = tuple(name for name, listed in zip(inference.column_names, inference.listed) if listed)
    cells = _downsample_extremes(z, block_height, block_width)
    caption = f"The z-score of each {QUANTITY_NAMES[inference.kind]}, in the order of the data's columns."
    if np.isnan(cells).any():
        caption += " Grey has no test."
    if block_height * block_width > 1:
        caption += f" A cell shows the most extreme of a block of {block_height} by {block_width}."
    limit = np.clip(np.ceil(1.5 * np.quantile(np.nan_to_num(np.abs(cells)), 0.98)), *_Z_LIMITS)
    labels = ("", "") if inference.is_graph else ("Covariate", "Response" if row_count > 1 else "")
    return Chart(
        Axis((-0.5, cells.shape[1] * block_width - 0.5), labels[0], _select_ticks(column_names, width)),
        Axis((len(cells) * block_height - 0.5, -0.5), labels[1], _select_ticks(inference.row_names, height)),
        [Heatmap(cells, limit, "z")],
        (width, height),
        caption,
    )


def build_qq_chart(ranking: Ranking) -> Chart:
    """The p-values against their quantiles under the global null. The dense end is subsampled."""
    observed = np.sort(-ranking.inference.log10_p_value.ravel()[ranking.tested_entries])[::-1]
    count, remark = len(observed), ""
    if count >= _MIN_INFLATION_TEST_COUNT:
        inflation = _compute_inflation_factor(np.median(observed))
        remark = f" The inflation factor λ, from the median, is {inflation:.2f}."
    sampled_ranks = np.geomspace(1, max(count, 1), _MAX_POINT_COUNT).round()
    ranks = np.unique(np.r_[1 : min(count, 100) + 1, sampled_ranks])
    ranks = ranks[ranks <= count].astype(int)
    expected, observed = -np.log10(ranks / (count + 1)), observed[ranks - 1]
    clipped = observed > _MAX_LOG_P
    right = 1.05 * expected.max(initial=1.0)
    top = max(1.05 * min(observed.max(initial=0.0), _MAX_LOG_P), right)
    marks: list[Mark] = [
        build_reference_line((0, right), (0, right)),
        Points(expected[~clipped], observed[~clipped], 3.5 if count > 200 else 5.0, BLACK),
        Points(expected[clipped], np.full(clipped.sum(), _MAX_LOG_P), 5.0, BLACK, "triangle", _CLIPPED_LABEL),
    ]
    noun = "edges" if ranking.inference.is_graph else "coefficients"
    total = format_count(count, "unadjusted p-value")
    return Chart(
        Axis((0, right), "Expected \N{MINUS SIGN}log₁₀ p"),
        Axis((0, top), "Observed \N{MINUS SIGN}log₁₀ p"),
        marks,
        (200.0, 190.0),
        f"The {total} of the {noun}. The line is that of no effect.{remark}",
    )


def _compute_inflation_factor(minus_log10_p: float) -> float:
    """The chi-square statistic of a median p-value, divided by the median of its null distribution."""
    return (special.ndtri_exp(-minus_log10_p * np.log(10) - np.log(2)) / special.ndtri(0.25)) ** 2


def _downsample_extremes(values: np.ndarray, block_height: int, block_width: int) -> np.ndarray:
    """The value of largest magnitude in each block."""

    def reduce_blocks(ufunc: np.ufunc) -> np.ndarray:
        bands = ufunc.reduceat(values, np.arange(0, len(values), block_height), axis=0)
        return ufunc.reduceat(bands, np.arange(0, values.shape[1], block_width), axis=1)

    highest, lowest = reduce_blocks(np.fmax), reduce_blocks(np.fmin)
    return np.where(highest > -lowest, highest, lowest)


def _select_ticks(names: tuple[str, ...], length: float) -> dict[float, str]:
    """Every name if they fit in `length`, and otherwise an evenly spaced sample."""
    overlapping = len(names) * _NAME_SPACING > length
    step = int(np.ceil(2 * len(names) * _NAME_SPACING / length)) if overlapping else 1
    return {index: truncate_name(names[index], 20) for index in range(0, len(names), step)}
