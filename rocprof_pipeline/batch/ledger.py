"""What earlier batches learnt of an archive, so that unchanged files are not opened again.

It only saves time. Without it, or with one from another release, a batch gives the same lake.
"""

from collections.abc import Iterable
from contextlib import suppress

import msgspec
import xxhash

from rocprof_pipeline import __version__
from rocprof_pipeline.discovery.find import SeenFolder
from rocprof_pipeline.store.lake import Lake
from rocprof_pipeline.store.manifests import Source

_FOLDER = "_archives"


_Content = tuple[str, dict[str, SeenFolder], dict[str, tuple[str, str]]]


class Ledger:
    """`folders` and `runs` are keyed by the `fingerprint` of their files.

    For a run it has the capture's ID, and a digest of the tags and metrics that were asked for.
    """

    def __init__(self, lake: Lake, archive: str) -> None:
        self.folders: dict[str, SeenFolder] = {}
        self.runs: dict[str, tuple[str, str]] = {}
        self._lake, self._key, self._saved = lake, digest(archive), b""
        with lake.folder.naming(), suppress(FileNotFoundError, msgspec.DecodeError, UnicodeError):
            self._saved, _ = lake.folder.read(f"{_FOLDER}/{self._key}")
            release, folders, runs = msgspec.msgpack.decode(self._saved, type=_Content)
            if release == __version__:
                self.folders, self.runs = folders, runs

    def save(self) -> None:
        content = msgspec.msgpack.encode((__version__, self.folders, self.runs), order="sorted")
        if content != self._saved:
            with self._lake.drafts(self._key) as drafts:
                self._lake.put(f"{_FOLDER}/{self._key}", content, drafts)
            self._saved = content


def digest(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(values, order="sorted", enc_hook=dict))


def fingerprint(sources: Iterable[Source]) -> str:
    return digest(sorted((its.path, its.size, its.mtime_ns, its.etag or "") for its in sources))
