"""Graphs given as arrays of node numbers, on the host."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

FEW_EDGES = 300
"""So few are hooked again sooner than a sparse matrix is built."""


def follow(pointer: np.ndarray) -> np.ndarray:
    """Where each chain of pointers ends, at an entry that points to itself.

    >>> follow(np.array([0, 0, 1, 3])).tolist()
    [0, 0, 0, 3]
    """
    while not np.array_equal(jumped := pointer.take(pointer), pointer):
        pointer = jumped
    return pointer


def components(count: int, a: np.ndarray, b: np.ndarray) -> tuple[int, np.ndarray]:
    """Components of the graph with edges (a, b), numbered by their lowest node."""
    # Hooking every node to one lower neighbour settles most edges, and leaves SciPy a far smaller graph.
    low, high = np.minimum(a, b), np.maximum(a, b)
    node = np.arange(count)
    root = node.copy()
    root[high] = low
    root = follow(root)
    is_root = root == node
    tree = (np.cumsum(is_root, dtype=np.int32) - 1).take(root)
    trees = int(np.count_nonzero(is_root))
    low, high = tree.take(low), tree.take(high)
    apart = np.flatnonzero(low != high)
    if not len(apart):
        return trees, tree
    low, high = low.take(apart), high.take(apart)
    if len(apart) < FEW_EDGES:
        total, component = components(trees, low, high)
    else:
        graph = csr_array((np.ones(len(apart)), (low, high)), shape=(trees, trees))
        total, component = connected_components(graph, directed=False)
    return total, component.take(tree)
