"""Where AMD's definitions of 2025 are wrong, and AMD has mended them since."""

from rocprof_pipeline.counters.gpus import family_of

_SUBTRACTS = {"BANDWIDTH_EA": "it subtracted the reads of 64 bytes"}
_HALVES = dict.fromkeys(("FETCH_SIZE", "FetchSize"), "it took reads of 128 bytes for 64")
_OMITS = dict.fromkeys(("FETCH_SIZE", "FetchSize"), "it left out the reads of 256 bytes")
_MENDED = {"gfx94x": _SUBTRACTS, "gfx950": _SUBTRACTS | _HALVES, "gfx12": _OMITS}


def mended(architecture):
    """Each such metric, with what was wrong."""
    return _MENDED.get(family_of(architecture).name, {})
