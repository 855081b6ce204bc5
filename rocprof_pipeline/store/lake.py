"""A lake: which captures it holds, and how one is committed or removed."""

import os
import random
import re
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from rocprof_pipeline.kernels.threads import refuse_fork
from rocprof_pipeline.readers.locations import MANIFESTS
from rocprof_pipeline.store import manifests
from rocprof_pipeline.store.folders import DRAFTS, Folder
from rocprof_pipeline.store.manifests import ID_PATTERN, MAX_MANIFEST_BYTES, Manifest
from rocprof_pipeline.store.parquet import captures_frame, write_table
from rocprof_pipeline.store.schemas import STORED, file_name, files_of, manifest_name
from rocprof_pipeline.tables.errors import ProfilerError, SourceError, Unavailable

# While a capture takes the place of others, an empty file with this suffix lies beside its
# manifest. So a listing tells which few manifests a reader has to open.
SUPERSEDING = ".superseding"
Location = str | os.PathLike[str]
_ID = re.compile(ID_PATTERN)
_SUPERSEDED = "capture {} was superseded or removed. Scan the lake again."
_MOST_RACES = 200
_PAUSE_S = 0.02


class Superseded(SourceError):
    """The capture is no longer in the lake."""


class Lake:
    def __init__(self, location: Location) -> None:
        if not (location and isinstance(location, str | os.PathLike)) or "\0" in str(location):
            raise ProfilerError(f"A lake is a folder or an s3:// URL, not {location!r:.80}.")
        refuse_fork()
        self.folder = Folder.at(os.fspath(location))

    @classmethod
    def existing(cls, location: Location) -> "Lake":
        lake = cls(location)
        with lake.folder.naming():
            if MANIFESTS not in lake.folder.names(""):
                cause = f"this is not a lake: it has no folder {MANIFESTS}"
                raise SourceError(lake.folder.location, cause)
        return lake

    def refuse_inputs(self, folders: Iterable[str]) -> None:
        """A folder that became a lake would hide its captures from every later scan."""
        if any(map(self.folder.is_at, set(folders))):
            cause = "the captures are read from this folder, so the lake must be another"
            raise SourceError(self.folder.location, cause)

    def listed(self, suffix: str = ".json") -> list[str]:
        """The IDs that have a manifest, in order."""
        with self.folder.naming():
            return _ids(self.folder.names(MANIFESTS), suffix)

    def capture_ids(self) -> list[str]:
        """The IDs of the committed captures that no other has superseded."""
        with self.folder.naming():
            names = self.folder.names(MANIFESTS)
        successors = filter(None, map(self.find, _ids(names, SUPERSEDING)))
        superseded = {old for manifest in successors for old in manifest.supersedes}
        return [found for found in _ids(names, ".json") if found not in superseded]

    def find(self, capture_id: str) -> Manifest | None:
        return self._versioned(capture_id)[0]

    def _versioned(self, capture_id: str) -> tuple[Manifest | None, str | None]:
        name = manifest_name(capture_id)
        where = f"{self.folder.location}/{name}"
        with self.folder.naming(name), suppress(FileNotFoundError):
            content, version = self.folder.read(name, MAX_MANIFEST_BYTES + 1)
            if len(content) > MAX_MANIFEST_BYTES:
                raise SourceError(where, f"a manifest is at most {MAX_MANIFEST_BYTES:,} bytes")
            return manifests.parse(content, capture_id, where), version
        return None, None

    def manifest(self, capture_id: str) -> Manifest:
        return self.live(capture_id, self.find(capture_id))

    def live(self, capture_id: str, found: Manifest | None) -> Manifest:
        if found is None or found.superseded:
            raise Superseded(self.folder.location, _SUPERSEDED.format(capture_id))
        return found

    def manifests(self) -> list[Manifest]:
        with ThreadPoolExecutor(self.folder.requests_at_once) as readers:
            return list(filter(None, readers.map(self.find, self.capture_ids())))

    def missing(self, found: Iterable[Manifest]) -> set[str]:
        """The files that these captures should have, and lack."""
        with self.folder.naming():
            return self.folder.missing([name for manifest in found for name in files_of(manifest)])

    @contextmanager
    def drafts(self, capture_id: str) -> Iterator[Path]:
        """A local folder for the files of a capture until they are published."""
        with self.folder.naming(), self.folder.drafts(capture_id) as drafts:
            self.folder.create(MANIFESTS)  # From now on, a scan of a tree takes this for a lake.
            yield drafts

    def commit(
        self,
        capture_id: str,
        change: Callable[[Manifest], Manifest],
        drafts: Path,
        new: Manifest | None = None,
        describe: bool = False,
    ) -> Manifest:
        """Change a capture's manifest, or add `new` so changed if it has none.

        If another writer comes between, `change` is applied again to what that one left.
        `describe` writes the table `captures` even if its row stays the same.
        """
        name = manifest_name(capture_id)
        for attempt in range(_MOST_RACES):
            found, version = self._versioned(capture_id)
            manifest = change(self.live(capture_id, found or new))
            if manifest == found and not describe:
                return manifest
            # Whoever writes this table last goes on until the manifest agrees with it.
            if describe := describe or not found or manifest.capture != found.capture:
                row = captures_frame(manifest.capture)
                write_table(drafts / "captures", "captures", capture_id, [row])
                self.folder.publish(drafts / "captures", file_name("captures", capture_id))
            if set(manifest.supersedes) - set(found.supersedes if found else ()):
                self.put(marker_name(capture_id), b"", drafts)
            if self.folder.swap(name, msgspec.json.encode(manifest) + b"\n", version):
                return manifest
            new = None if found else new  # One that was removed meanwhile is not brought back.
            time.sleep(random.uniform(0, min(attempt, 10) * _PAUSE_S))
        cause = f"the store refused {_MOST_RACES} conditional writes in a row"
        raise Unavailable(f"{self.folder.location}/{name}", cause)

    def remove_sealed(self, capture_id: str) -> None:
        """The manifest goes last, since it keeps other writers away from the files."""
        with self.drafts(capture_id):
            if (found := self.find(capture_id)) and found.superseded:
                for table in {*STORED, *found.rows}:
                    self.folder.remove(f"{table}/{capture_id}")
                self.folder.remove(marker_name(capture_id))
                self.folder.remove(manifest_name(capture_id))

    def clear_drafts(self) -> None:
        """Those of dead writers."""
        with self.folder.naming():
            subjects = {name.removesuffix(".lock") for name in self.folder.names(DRAFTS)}
            for subject in filter(is_id, subjects):
                if not self.folder.in_use(subject, f"{DRAFTS}/{subject}"):
                    with self.folder.drafts(subject):
                        pass  # Taking a subject's turn clears its drafts.

    def put(self, name: str, content: bytes, drafts: Path) -> None:
        (drafts / "small").write_bytes(content)
        self.folder.publish(drafts / "small", name)


def marker_name(capture_id: str) -> str:
    return f"{MANIFESTS}/{capture_id}{SUPERSEDING}"


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def _ids(names: list[str], suffix: str) -> list[str]:
    stems = (name[: -len(suffix)] for name in names if name.endswith(suffix))
    return list(filter(_ID.fullmatch, stems))
