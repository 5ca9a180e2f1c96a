"""A force-directed graph layout.

At 385 nodes, NetworkX's `forceatlas2_layout` takes 0.9 s against 0.1 s here, and leaves nodes overlapping.
"""

import numpy as np
from scipy.sparse import coo_array, csgraph

MAX_SMALL_GRAPH_SIZE = 40
"""Up to this node count, every node is drawn, labelled, and repelled by the edges of other nodes."""

_ITERATION_COUNT = 150
_PIVOT_COUNT = 30
_SPRING, _GRAVITY = 2.0, 2.0


def compute_layout(count: int, first: np.ndarray, second: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Positions of shape (`count`, 2), from repulsion, springs on the edges (`first`, `second`) and gravity.

    Repulsion falls with the square of distance, so that it separates dense regions without driving
    components apart. The initial layout has few crossings, and the result is deterministic.
    """
    if count < 2:
        return np.zeros((count, 2))
    points = _initialize_layout(count, first, second).astype(np.float32)
    degree = np.bincount(np.r_[first, second], minlength=count)
    # Hubs have weaker springs, or the densely connected core would collapse.
    stiffness = _SPRING * strength / strength.max(initial=1e-9) / np.minimum(degree[first], degree[second])
    gravity = _GRAVITY / np.sqrt(count)
    for iteration, step in enumerate(np.geomspace(0.1 * np.sqrt(count), 0.02, _ITERATION_COUNT)):
        squares = sum(np.subtract.outer(along, along) ** 2 for along in points.T.copy()) + np.float32(0.01)
        repulsion = 1 / (squares * np.sqrt(squares))
        np.fill_diagonal(repulsion, 0)
        force = points * (repulsion.sum(axis=1, keepdims=True) - gravity) - repulsion @ points
        span = (points[second] - points[first]) * stiffness[:, None]
        np.add.at(force, first, span)
        np.subtract.at(force, second, span)
        if count <= MAX_SMALL_GRAPH_SIZE and iteration >= _ITERATION_COUNT / 3:
            force += _compute_edge_repulsion(points, first, second)
        points += force * step / np.maximum(np.hypot(*force.T), 1)[:, None]
    centered = points - points.mean(axis=0, dtype=float)
    return centered @ np.linalg.eigh(centered.T @ centered)[1][:, ::-1]


def _compute_edge_repulsion(points: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """An edge that passes under a node appears to end there, so nearby edges repel nodes."""
    span, offset = points[second] - points[first], points[:, None] - points[first]
    along = (offset * span).sum(axis=-1) / ((span**2).sum(axis=-1) + 1e-9)
    normal = offset - along[..., None] * span
    distance = np.linalg.norm(normal, axis=-1) + 1e-9
    magnitude = 4 * np.maximum(0.5 / distance - 1, 0) * ((along > 0.01) & (along < 0.99))
    return (normal * magnitude[..., None]).sum(axis=1)


def _initialize_layout(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Classical multidimensional scaling of the shortest-path distances from a few pivot nodes."""
    random = np.random.default_rng(0)
    adjacency = coo_array((np.ones(len(first)), (first, second)), shape=(count, count)).tocsr()
    pivots = random.permutation(count)[:_PIVOT_COUNT]
    distances = csgraph.shortest_path(adjacency, directed=False, indices=pivots).T
    squares = np.minimum(distances, distances[np.isfinite(distances)].max() + 1) ** 2
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    points = np.linalg.svd(squares, full_matrices=False)[0][:, :2]
    points *= 1.5 * np.sqrt(count) / np.abs(points).max()
    # Distances do not separate the smaller components, so each gets a random offset.
    _, component = csgraph.connected_components(adjacency, directed=False)
    is_minor = component != np.bincount(component).argmax()
    offsets = random.normal(size=(count, 2))[component] * is_minor[:, None]
    return points + offsets * np.sqrt(count) + random.normal(scale=0.1, size=(count, 2))
