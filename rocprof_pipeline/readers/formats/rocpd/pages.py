"""The samples of a large database, straight from its pages.

SQLite takes ten times as long to hand them over row by row. It still reads all else, and any
stretch of samples that is not plain.
"""

from io import FileIO
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels import sqlite_pages
from rocprof_pipeline.readers.formats.rocpd.schema import TableSet

Columns = tuple[np.ndarray, np.ndarray, np.ndarray]

_MOST_BYTES = 1 << 26
_MOST_LEVELS = 20
_ROLES = {
    "event_id": sqlite_pages.EVENT,
    "pmc_id": sqlite_pages.HANDLE,
    "value": sqlite_pages.VALUE,
    "sample_id": sqlite_pages.SAMPLE,
}


def samples_from_pages(tables: TableSet, first: int, last: int) -> Columns | None:
    """The events, handles and values of the rows of `pmc_event` from `first` to `last`."""
    table, page_size = tables.stored["pmc_event"], tables.database.page_size
    if None in table.columns:
        return None
    roles = np.trim_zeros(np.array([_ROLES.get(name or "", 0) for name in table.columns]), "b")
    try:
        with tables.database.path.open("rb", buffering=0) as file:
            leaves = _leaves(file, page_size, table.root_page, first, last)
    except (OSError, EOFError):
        return None
    if leaves is None:
        return None
    events, handles, values = (
        np.empty(last - first + 1, kind) for kind in (np.int64, np.int64, float)
    )
    count = sqlite_pages.read_samples(leaves, roles, first, last, events, handles, values)
    return None if count < 0 else (events[:count], handles[:count], values[:count])


def _leaves(
    file: FileIO, page_size: int, root: int, first: int, last: int
) -> NDArray[np.uint8] | None:
    pages = _read(file, page_size, np.array([root]))
    children = np.empty(_MOST_BYTES // page_size, np.int64)
    for _ in range(_MOST_LEVELS):
        if pages[0, 0] == sqlite_pages.LEAF:
            return pages
        count = sqlite_pages.find_children(pages, first, last, children)
        if count <= 0:
            break
        pages = _read(file, page_size, children[:count])
    return None


def _read(file: FileIO, page_size: int, numbers: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Pages count from 1. Each run of adjacent ones takes one call."""
    pages = np.empty((numbers.size, page_size), np.uint8)
    bounds = [0, *(np.flatnonzero(np.diff(numbers) != 1) + 1).tolist(), numbers.size]
    for start, stop in pairwise(bounds):
        file.seek((int(numbers[start]) - 1) * page_size)
        if file.readinto(pages[start:stop].data) != (stop - start) * page_size:
            raise EOFError
    return pages
