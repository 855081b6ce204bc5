"""Operators in the messages of ROCTx ranges: those of `emit_nvtx`, and rocprofiler-compute's."""

import json
import re

import polars as pl

from rocprof_pipeline.tables.frames import mapped

# emit_nvtx: the name, and then each of these where it applies.
_EMITTED = r"(?s)^(.+?), (?:seq = -?\d+|op_id = \d+|sizes = \[)"
_SIZES = r", sizes = (\[[\[\]\d, -]*\])"
_SEQUENCE = r"(?:, seq = |\|seqNr=)(\d{1,18})\b"
# rocprofiler-compute's first two forms: the whole stack, and then a count and a place for each.
_STACKED = r"^(.+?):#\d+@"
# Its third: one name, a place or n/a, and fields.
_FIELDED = r"^(.+?):(?:n/a|[^:|]*:\d+|[^:|]*)\|seqNr="
_ARGUMENTS = r"\|args=\(([^|]*)\)"
_BARE = r"^(aten::\w+)$"
IS_OPERATOR = r", (?:seq = -?\d|op_id = \d|sizes = \[)|:#\d+@|\|seqNr=|^aten::\w+$"

_MODULE = r"nn\.Module\.([^/]+)\.forward"
_TENSOR = re.compile(r"([\w.]+)\[([\dx]*)\]")
_TOKEN = re.compile(r"[\[(]|[\])]|,|[^\[\](),]+")


def operators_in(ranges: pl.DataFrame) -> pl.DataFrame:
    """Adds the columns of `operators` that each `name` states. `operator` is null if it is none.

    `module` is that of a range which is a module's call, or which repeats the stack of one.
    """
    name = pl.col("name")
    stack = pl.coalesce(name.str.extract(_STACKED), name.str.extract(_FIELDED))
    ranges = ranges.with_columns(stack=stack, arguments=name.str.extract(_ARGUMENTS))
    stack = pl.col("stack")
    leaf = stack.str.extract("([^/]*)$").str.replace_many(["%2F", "%25"], ["/", "%"])
    repeats = stack.str.contains("autograd::engine", literal=True)
    dims, types = (
        mapped(ranges["arguments"], lambda text, part=part: _inputs(text)[part], pl.String())  # type: ignore[misc]
        for part in (0, 1)
    )
    return ranges.with_columns(
        operator=pl.coalesce(leaf, name.str.extract(_EMITTED), name.str.extract(_BARE)),
        input_dims=pl.coalesce(name.str.extract(_SIZES).str.replace_all(" ", ""), pl.lit(dims)),
        input_types=types,
        sequence_number=name.str.extract(_SEQUENCE).cast(pl.Int64),
        module=pl.when(repeats)
        .then(stack.str.extract(f"^.*{_MODULE}"))
        .otherwise(leaf.str.extract(f"^{_MODULE}$")),
    ).drop("stack", "arguments")


def _inputs(arguments: str | None) -> tuple[str | None, str | None]:
    """From such as `self=float32[2x3], alpha=Int`. A long list is cut short, and gives none."""
    if not arguments or arguments.endswith("..."):
        return None, None
    values, depth = [""], 0
    for token in _TOKEN.findall(arguments):
        depth += (token in ("[", "(")) - (token in ("]", ")"))
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    dims: list[object] = []
    types = []
    for value in (value.split("=", 1)[-1].strip() for value in values):
        tensors = _TENSOR.findall(value)
        shapes = [[int(size) for size in sizes.split("x") if size] for _, sizes in tensors]
        if _TENSOR.fullmatch(value):
            dims.append(shapes[0])
            types.append(tensors[0][0])
        else:
            dims.append(shapes)
            types.append("TensorList" if tensors else "" if value == "None" else "Scalar")
    return json.dumps(dims, separators=(",", ":")), json.dumps(types, separators=(",", ":"))
