"""The fast paths, for a window of records that any CSV parser would read rightly."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.readers.delimited.header import MATRIX, Columns, Header
from rocprof_pipeline.readers.delimited.windows import PIECE_BYTES, Piece

# The position and the type of each column to read.
Cells = Mapping[str, tuple[int, pl.DataType]]

_MOST_COMMAS_IN_TEXT = 1 << 16
_SEARCHED_BYTES = 1 << 19
_QUOTE, _COMMA, _NEWLINE, _PLUS, _MINUS, _ZERO, _SMALL_E, _CAPITAL_E = b'",\n+-0eE'
_LEAST_LINES_A_RUN = 2.5


def read_regular(window: bytes, header: Header, columns: Columns) -> pl.DataFrame | None:
    """The columns of a window of whole lines, or None if anything in it needs a closer look."""
    # Beside another separator, 1.234 may be a thousand and more.
    if header.separator != "," or not window:
        return None
    cells = {name: (header[name], kind) for name, kind in columns.types.items()}
    frame = parsed(window, len(header.names), cells)
    if frame is None or any(frame[name].has_nulls() for name in columns.required):
        return None
    return frame


def parsed(lines: bytes, width: int, cells: Cells) -> pl.DataFrame | None:
    """None unless each line has just `width` cells, and those asked for are of their type."""
    # An exponent in a column of integers fails to parse, and so needs no search.
    has_reals = any(kind == pl.Float64 for _, kind in cells.values())
    if b"\0" in lines or not _quotes_only_enclose(lines) or (has_reals and _may_be_rounded(lines)):
        return None
    # polars would make a column of each cell of the first line, at some 400 bytes each.
    if lines.count(b",", 0, lines.find(b"\n")) > width + _MOST_COMMAS_IN_TEXT:
        return None
    # polars lets short and long records pass. They show in the last column and the one beyond.
    schema: dict[str, pl.DataType] = {str(at): pl.String() for at in range(width + 1)}
    schema |= {str(at): kind for at, kind in cells.values()}
    last, beyond = str(width - 1), str(width)
    needed = {*(str(at) for at, _ in cells.values()), last, beyond}
    query = pl.scan_csv(
        lines, has_header=False, schema=schema, missing_columns="insert", infer_schema_length=0
    )
    try:
        frame = query.select(pl.selectors.by_name(needed)).collect(engine="in-memory")
    except (pl.exceptions.PolarsError, OSError):  # OSError: it took the bytes for compressed.
        return None
    if frame[last].has_nulls() or frame[beyond].count():
        return None
    chosen = frame[[str(at) for at, _ in cells.values()]]
    chosen.columns = list(cells)
    return chosen


def _positions(lines: bytes, byte: int) -> NDArray[np.int64]:
    """A piece at a time, so that each comparison stays in cache; one without it is passed over."""
    codes, found = np.frombuffer(lines, np.uint8), [np.empty(0, np.int64)]
    start = lines.find(byte)
    while start >= 0:
        found.append(start + np.flatnonzero(codes[start : start + _SEARCHED_BYTES] == byte))
        start = lines.find(byte, start + _SEARCHED_BYTES)
    return np.concatenate(found)


def _quotes_only_enclose(lines: bytes) -> bool:
    codes, quotes = np.frombuffer(lines, np.uint8), _positions(lines, _QUOTE)
    if len(quotes) % 2:
        return False
    # Index -1 is the window's last byte, a line break.
    outside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
    return bool(((outside == _COMMA) | (outside == _NEWLINE)).all())


def _may_be_rounded(lines: bytes) -> bool:
    """Whether there is an exponent that no profiler writes: theirs are e+00 and e-NN."""
    signs = np.concatenate([_positions(lines, _PLUS), _positions(lines, _MINUS)])
    codes, signs = np.frombuffer(lines, np.uint8), signs[signs < len(lines) - 2]
    letter = codes[signs - 1]
    large = (codes[signs] == _PLUS) & ((codes[signs + 1] != _ZERO) | (codes[signs + 2] != _ZERO))
    numeric = (codes[signs + 1] - _ZERO < 10) & (codes[signs - 2] - _ZERO < 10)
    return bool((numeric & ((letter == _CAPITAL_E) | ((letter == _SMALL_E) & large))).any())


def folds_well(header: Header, columns: Columns, sample: pl.DataFrame) -> bool:
    """Whether the lines can be folded, and those of `sample` have enough in common."""
    assert columns.listed
    label, value = (header[name] for name in columns.listed)
    foldable = label > 0 and value == label + 1
    return foldable and sample.height >= _LEAST_LINES_A_RUN * sample.drop(columns.listed).n_unique()


def listed(frame: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """The frame with each of its `listed` cells as a list of one."""
    if not columns.listed:
        return frame
    label, value = map(pl.col, columns.listed)
    return frame.with_columns(pl.concat_list(label.cast(pl.Categorical)), pl.concat_list(value))


def read_folded(pieces: Iterable[Piece], header: Header, columns: Columns) -> pl.DataFrame | None:
    """Like `read_regular` and then `listed`, but what adjacent lines share is parsed once."""
    assert columns.listed
    label, value = columns.listed
    if not (folded := _folded(pieces, header[label], len(header.names))):
        return None
    (heads, labels, hard), (lengths, label_of, values) = folded
    frame = read_regular(heads, header, _without(columns, columns.listed))
    names = parsed(labels, 1, {label: (0, pl.Categorical())})
    if frame is None or names is None:
        return None
    if hard:
        if (rest := parsed(hard, 1, {value: (0, pl.Float64())})) is None:
            return None
        values[np.isnan(values)] = rest[value].to_numpy()
    rows = pl.DataFrame([names[label].gather(label_of), pl.Series(value, values)])
    if (lengths == lengths[0]).all():
        lists = [column.reshape((len(lengths), -1)).arr.to_list() for column in rows]
    else:
        run_of = pl.Series("run", np.repeat(np.arange(len(lengths)), lengths)).set_sorted()
        lists = rows.group_by(run_of, maintain_order=True).all().get_columns()[1:]
    return frame.hstack(lists)[list(columns.types)]


def _folded(
    pieces: Iterable[Piece], column: int, width: int
) -> tuple[list[bytes], list[NDArray[Any]]] | None:
    """The texts that `fold_lines` makes, each run's length, and each line's label and value."""
    from rocprof_pipeline.kernels.lines import LABEL, NOTES, RUN, fold_lines

    texts: tuple[list[bytes], ...] = ([], [], [])
    parts, labels, folded = [], 0, np.empty((len(texts), 0), np.uint8)
    for piece in pieces:
        if len(piece) > folded.shape[1]:
            folded = np.empty((len(texts), room := 2 * len(piece)), np.uint8)
            notes, values = np.empty((room // width, NOTES), np.uint32), np.empty(room // width)
        *sizes, lines = fold_lines(piece, column, folded, notes, values) if len(piece) else (0,)
        if not lines:
            return None
        for text, row, size in zip(texts, folded, sizes, strict=True):
            text.append(row[:size].tobytes())
        label_of = notes[:lines, LABEL] + labels
        parts.append((np.bincount(notes[:lines, RUN]), label_of, values[:lines].copy()))
        labels = label_of.max() + 1
    return [*map(b"".join, texts)], [*map(np.concatenate, zip(*parts, strict=True))]


def with_matrix(frame: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """The frame with its `matrix` columns as one."""
    if not columns.matrix:
        return frame
    joined = set(columns.matrix)
    others = pl.DataFrame(
        [frame.drop_in_place(name) for name in frame.columns if name not in joined]
    )
    return others.hstack([pl.Series(MATRIX, frame.to_numpy(order="c"))])


def read_split(
    pieces: Iterable[Piece], size: int, header: Header, columns: Columns
) -> pl.DataFrame | None:
    """Like `read_regular` and then `with_matrix`, for pieces of at most `size` bytes in all."""
    from rocprof_pipeline.kernels.lines import LEFT, split_lines

    slots = np.full(len(header.names), -1)
    slots[[header[name] for name in columns.matrix]] = np.arange(len(columns.matrix))
    # Room that is not used is never touched.
    matrix = np.empty((size // len(slots), len(columns.matrix)))
    parts = np.empty((2, min(size, PIECE_BYTES)), np.uint8)
    texts: tuple[list[bytes], ...] = ([], [])
    rows = 0
    for piece in pieces:
        *sizes, lines = split_lines(piece, slots, parts, matrix[rows:])
        if not lines:
            return None
        for text, part, filled in zip(texts, parts, sizes, strict=True):
            text.append(part[:filled].tobytes())
        rows += lines
    matrix.resize((rows, len(columns.matrix)), refcheck=False)
    rest, left = map(b"".join, texts)
    narrow = replace(header, names=tuple(compress(header.names, slots < 0)))
    if (frame := read_regular(rest, narrow, _without(columns, columns.matrix))) is None:
        return None
    if left:
        if (values := parsed(left, 1, {MATRIX: (0, pl.Float64())})) is None:
            return None
        matrix[matrix == LEFT] = values[MATRIX].to_numpy()
    return frame.hstack([pl.Series(MATRIX, matrix)])


def _without(columns: Columns, names: Iterable[str]) -> Columns:
    gone = set(names)
    types = {name: kind for name, kind in columns.types.items() if name not in gone}
    return Columns(types, tuple(name for name in columns.required if name in types))
