"""The limits on input, each with the constant that sets it."""

from pkgutil import resolve_name

_CONSTANTS = {
    "Characters of a formula": "metrics.refusals:MAX_LENGTH",
    "Nesting of a formula": "metrics.refusals:MAX_NESTING",
    "An index in `select`": "metrics.syntax:MAX_INDEX",
    "Operations in a metric, with those of the metrics it uses": "metrics.names:MAX_OPERATIONS",
    "Intermediate values of one query for one dispatch": "metrics.lowering:MAX_VALUES",
    "Instances of one counter": "counters.layouts:MAX_INSTANCES",
    "Bytes of a definitions, request or panel file": "metrics.documents:MAX_BYTES",
    "Nesting of such a file": "metrics.documents:MAX_NESTING",
    "Values of such a file, with its YAML aliases written out": "metrics.documents:MAX_VALUES",
    "Steps of the search for a plan with one pass less": "planning.passes:MAX_PLACEMENTS",
    "Dispatches of the simulated GPU": "capture.simulated:MAX_DISPATCHES",
    "Cells of all panels": "analysis.panels.files:MAX_CELLS",
    "Characters of all panel formulas": "analysis.panels.files:MAX_CHARACTERS",
    "Bytes of a counter listing or a topology file": "readers.topology.gpus:MAX_DESCRIPTION_BYTES",
    "Nesting of a JSON capture": "readers.large_json:MAX_NESTING",
    "Bytes of a JSON record": "readers.large_json:MAX_RECORD_BYTES",
    "Members of JSON objects outside records": "readers.large_json:MAX_MEMBERS",
    "Bytes of a CSV line": "readers.delimited.windows:MAX_RECORD_BYTES",
    "Lines of a CSV record": "readers.delimited.careful:MAX_RECORD_LINES",
    "Lines above a CSV header": "readers.delimited.header:MAX_TITLE_LINES",
    "Processes in one CSV": "readers.formats.rocprofv3_csv.folder:MAX_PROCESSES",
    "Values of one dispatch in rocpd": "readers.formats.rocpd.events:MAX_DISPATCH_VALUES",
    "Processes in a workload's table": "readers.formats.workload.long_table:MAX_PROCESSES",
    "Bytes of a thread trace's wave file": "readers.formats.thread_trace.waves:MAX_BYTES",
    "Bytes of its other JSON files": "readers.formats.thread_trace.listing:MAX_BYTES",
    "Bytes of a source file": "readers.formats.thread_trace.trace:MAX_SOURCE_BYTES",
    "PC samples in the viewer's form": "readers.sdk.pc_samples:MAX_COUNTED",
    "Bytes of a spool frame": "readers.formats.spool.frames:MAX_FRAME_BYTES",
    "Bytes of a manifest": "store.manifests:MAX_MANIFEST_BYTES",
    "Replays of one dispatch; the rest are a counted loss": "assembly.keys:MAX_REPLAYS",
    "Depth of ranges; deeper ones have no parent, with a warning": "assembly.ranges:MAX_DEPTH",
}


def limits() -> dict[str, int]:
    return {what: resolve_name(f"rocprof_pipeline.{place}") for what, place in _CONSTANTS.items()}
