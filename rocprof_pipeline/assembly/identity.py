"""What tells one capture from another, on any machine and path."""

from collections.abc import Iterable

import xxhash

from rocprof_pipeline.readers.files import SourceFile


def capture_id_of(files: Iterable[SourceFile], runs: Iterable[str]) -> str:
    """A hash of the bytes of `files` in any order. Processes with no file give their `runs`."""
    digests = [*map(_digest, files), *(xxhash.xxh3_128_digest(run.encode()) for run in runs)]
    return xxhash.xxh3_128_hexdigest(b"".join(sorted(digests)))


def _digest(file: SourceFile) -> bytes:
    digest = xxhash.xxh3_128()
    for part in file.parts():
        digest.update(part)
    return digest.digest()
