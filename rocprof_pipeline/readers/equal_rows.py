"""Which rows of a matrix are equal, so that dispatches of one shape are read as one block."""

import numpy as np
from numpy.typing import NDArray


def equal_rows(matrix: NDArray[np.int64]) -> list[tuple[int, slice | NDArray[np.int64]]]:
    """Where each distinct row first is, and all its places: a slice if that spares a copy."""
    if not len(matrix):
        return []
    if (matrix == matrix[0]).all():
        return [(0, slice(None))]
    whole_rows = matrix.view(np.dtype((np.void, matrix[0].nbytes))).ravel()
    _, kinds, counts = np.unique(whole_rows, return_inverse=True, return_counts=True)
    groups = np.split(np.argsort(kinds, kind="stable"), np.cumsum(counts)[:-1])
    return [(int(group[0]), group) for group in groups]
