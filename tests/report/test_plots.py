from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pytest
from factories import make_inference, make_precision_inference
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_hex
from scipy import stats
from scipy.spatial.distance import pdist

import desparse as ds
from desparse.report import plot_coefficients, plot_heatmap, plot_network, plot_qq, plot_sites
from desparse.report.charts.marks import NEGATIVE, POSITIVE
from desparse.report.charts.overview import build_qq_chart
from desparse.report.ranking import Ranking

PLOTS = {
    "coefficients": lambda fit, **options: plot_coefficients(fit.coef_inference_, **options),
    "sites": lambda fit, **options: plot_sites(fit.compare_sites(), **options),
    "heatmap": lambda fit, **options: plot_heatmap(fit.coef_inference_, **options),
    "qq": lambda fit, **options: plot_qq(fit.coef_inference_, **options),
    "network": lambda fit, **options: plot_network(fit.precision_inference_, **options),
}


@pytest.fixture(autouse=True)
def headless_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def get_points(ax):
    """The marker positions, sorted by y."""
    points = np.vstack([each.get_offsets() for each in ax.collections if isinstance(each, PathCollection)])
    return np.asarray(points[np.argsort(points[:, 1])])


def get_segments(ax, color=None):
    lines = [each for each in ax.collections if isinstance(each, LineCollection)]
    return [
        segment
        for each in lines
        if color in (None, to_hex(each.get_color()[0]))
        for segment in each.get_segments()
    ]


def get_error_bars(ax):
    """The x limits of each horizontal segment, sorted by y."""
    horizontal = [segment for segment in get_segments(ax) if segment[0, 1] == segment[1, 1]]
    return np.array([segment[:, 0] for segment in sorted(horizontal, key=lambda segment: segment[0, 1])])


def get_tick_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def make_tree(node_count):
    random, partial = np.random.default_rng(0), np.zeros((node_count, node_count))
    for node in range(1, node_count):
        partial[node, random.integers(node)] = random.choice([-0.2, 0.25])
    return partial + partial.T


@pytest.mark.parametrize("plot", PLOTS.values(), ids=PLOTS)
def test_explicit_axes(plot, markup_fit):
    figure, (other, ax) = plt.subplots(1, 2, figsize=(12, 5))
    assert plot(markup_fit, ax=ax) is ax
    figure.canvas.draw()  # A name read as mathematics would raise here.
    assert ax.has_data() and not other.has_data()
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize("plot", PLOTS.values(), ids=PLOTS)
def test_figure_bounds(plot, markup_fit):
    figure = plot(markup_fit).figure
    figure.canvas.draw()
    assert all(
        figure.bbox_inches.padded(0.02).contains(*corner) for corner in figure.get_tightbbox().corners()
    )


def test_coefficient_plot():
    ax = plot_coefficients(make_inference([[1, -9, np.nan, 4, 0.5]], [[1, 2, 1, 0.5, 1]]), top=3, level=0.9)
    assert get_tick_labels(ax) == ["x3", "x1", "x0"]
    assert get_points(ax)[:, 0].tolist() == [4, -9, 1]
    np.testing.assert_allclose(get_error_bars(ax).T, stats.norm.interval(0.9, [4, -9, 1], [0.5, 2, 1]))
    assert [len(get_segments(ax, color)) for color in (POSITIVE, NEGATIVE)] == [1, 1]


def test_coefficient_plot_mixed_units():
    ax = plot_coefficients(make_inference([[5e6, -3e-6]], [[1e6, 1e-6]]))
    assert get_points(ax)[:, 0] == pytest.approx([5, -3])
    assert "standard errors" in ax.get_xlabel()


def test_forest_plot(markup_fit):
    comparison = markup_fit.compare_sites()
    ax = plot_sites(comparison, "x20", "y2")
    inferences = [*comparison.sites.values(), comparison.overall, comparison.random_effects]
    assert get_tick_labels(ax) == [*comparison.sites, "Fit to all sites", "Random effects"]
    assert get_points(ax)[:, 0].tolist() == [each.estimate[2, 20] for each in inferences]
    assert get_error_bars(ax).tolist() == [[end[2, 20] for end in each.conf_int()] for each in inferences]


def test_heatmap_downsampling():
    z = np.random.default_rng(0).normal(size=(500, 700))
    np.testing.assert_array_equal(plot_heatmap(make_inference(z[:4, :7])).images[0].get_array(), z[:4, :7])
    z[0, 1], z[499, 699] = 30, -40
    cells = plot_heatmap(make_inference(z)).images[0].get_array()
    assert max(cells.shape) <= 210
    assert (cells[0, 0], cells[-1, -1]) == (30, -40)


def test_qq_uniform():
    z = stats.norm.isf(np.arange(1, 5001) / 5001 / 2)
    points = get_points(plot_qq(make_inference([z])))
    np.testing.assert_allclose(points[:, 0], points[:, 1], atol=1e-9)
    assert points.max() == pytest.approx(np.log10(5001))
    assert build_qq_chart(Ranking(make_inference([1.5 * z]))).caption.endswith("is 2.25.")


def test_qq_underflow():
    assert get_points(plot_qq(make_inference([[50.0, 1.0]])))[-1, 1] == 30


def test_network_edges_and_colors():
    partial = make_tree(10)
    ax = plot_network(make_precision_inference(partial))
    points = get_points(ax)
    node_at = {}
    for text in ax.texts:
        node_at[tuple(points[np.hypot(*(points - text.get_position()).T).argmin()])] = int(
            text.get_text()[1:]
        )
    assert len(node_at) == 10
    for color, sign in ((POSITIVE, 1), (NEGATIVE, -1)):
        drawn = sorted(sorted(node_at[tuple(end)] for end in segment) for segment in get_segments(ax, color))
        assert drawn == np.argwhere(np.triu(sign * partial > 0)).tolist()


@pytest.mark.parametrize(("node_count", "min_label_count"), [(10, 10), (400, 25)])
def test_network_overlaps(node_count, min_label_count):
    ax = plot_network(make_precision_inference(make_tree(node_count)))
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) >= min_label_count and len(get_segments(ax)) == node_count - 1
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert pdist(get_points(ax)).min() > 3


def test_network_max_edges_and_empty():
    assert len(get_segments(plot_network(make_precision_inference(make_tree(10)), max_edges=4))) == 4
    for node_count, label_count in ((5, 5), (50, 0)):
        ax = plot_network(make_precision_inference(np.zeros((node_count, node_count))))
        assert (len(get_segments(ax)), len(ax.texts)) == (0, label_count)


def test_invalid_arguments(markup_fit):
    fit, sites = markup_fit, markup_fit.compare_sites()
    for call, message in [
        (lambda: plot_qq(fit), "coef_inference_"),
        (lambda: plot_network(fit.coef_inference_), "precision_inference_"),
        (lambda: plot_sites(fit), "compare_sites"),
        (lambda: plot_sites(sites, "x200"), "'x200'"),
        (lambda: plot_sites(sites, "constant </script>"), "no estimate"),
        (lambda: plot_coefficients(fit.coef_inference_, top=0), "`top=0`"),
    ]:
        with pytest.raises(ds.InputError, match=message):
            call()
