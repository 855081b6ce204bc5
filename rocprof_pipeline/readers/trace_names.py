"""What the files of a thread trace are called. There can be thousands, so names must do."""

import re
from collections import defaultdict

from rocprof_pipeline.readers.files import SourceFile

RAW = re.compile(
    r"(?:(?P<prefix>.*)_)?(?P<agent>\d{1,18})_shader_engine_\d+_(?P<dispatch>\d{1,10})\.att"
)
IDS = re.compile(r"agent_(\d{1,18})_dispatch_(\d{1,10})(?!\d)")
WAVE = re.compile(r"se(\d{1,9})_sm(\d{1,9})_sl(\d{1,9})_wv(\d{1,9})\.json")
COUNTERS = re.compile(r"se(\d{1,9})_perfcounter\.json")
SNAPSHOT = re.compile(r"source_\d+_.+")
_OTHERS = (
    r"(?:code|filenames|occupancy|realtime|snapshots|wstates\d+|shaderdata_\w+|other_simd_\w+)\.json"
    r"|att_output\.csv"
)
_DECODED = re.compile("|".join([WAVE.pattern, COUNTERS.pattern, SNAPSHOT.pattern, _OTHERS]))


def trace_files(files: list[SourceFile]) -> list[SourceFile]:
    """Those that AMD's decoder wrote, in folders that are one of its own by any name."""
    folders = defaultdict(list)
    for file in files:
        if _DECODED.fullmatch(file.basename):
            folders[file.path.rpartition("/")[0]].append(file)
    return [file for path, own in folders.items() if _is_decoded(path, own) for file in own]


def _is_decoded(path: str, files: list[SourceFile]) -> bool:
    names = {file.basename for file in files}
    named = IDS.search(path.rpartition("/")[2])
    return bool(named) or {"code.json", "filenames.json"} <= names or any(map(WAVE.match, names))
