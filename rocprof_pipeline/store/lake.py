"""A lake's manifests: how one is read, committed and removed."""

import os
import random
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from rocprof_pipeline.kernels.threads import refuse_fork
from rocprof_pipeline.readers.locations import MANIFESTS
from rocprof_pipeline.store import manifests
from rocprof_pipeline.store.folders import DRAFTS, Drafts, Folder
from rocprof_pipeline.store.manifests import (
    FORMAT_VERSION,
    ID_PATTERN,
    MAX_MANIFEST_BYTES,
    Manifest,
)
from rocprof_pipeline.store.parquet import SharedFiles, captures_frame, write_table
from rocprof_pipeline.store.schemas import (
    Part,
    files_of,
    generation_of,
    manifest_name,
    own_file,
    spent_files,
)
from rocprof_pipeline.tables.errors import ProfilerError, SourceError, Unavailable

# Before a manifest is changed on an object store, an empty file here names its capture and the
# version that is to be replaced. So a short listing tells where the catalog may be behind.
CHANGES = "_changes"
# A job that has stalled may yet delete files by names that it chose long ago. So a file here tells
# each generation of a capture that has gone, and its names are never used again.
RETIRED = "_retired"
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
        self.packs = SharedFiles(self.folder)

    def __getstate__(self) -> Folder:
        return self.folder

    def __setstate__(self, folder: Folder) -> None:
        self.folder, self.packs = folder, SharedFiles(folder)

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

    def read(self, capture_id: str) -> tuple[bytes, str] | None:
        """A manifest as it is stored, and its version."""
        name = manifest_name(capture_id)
        with self.folder.naming(name), suppress(FileNotFoundError):
            return self.folder.read(name, MAX_MANIFEST_BYTES + 1)
        return None

    def parse(self, capture_id: str, content: bytes) -> Manifest:
        where = f"{self.folder.location}/{manifest_name(capture_id)}"
        if len(content) > MAX_MANIFEST_BYTES:
            raise SourceError(where, f"a manifest is at most {MAX_MANIFEST_BYTES:,} bytes")
        return manifests.parse(content, capture_id, where)

    def find(self, capture_id: str) -> Manifest | None:
        return self._versioned(capture_id)[0]

    def _versioned(self, capture_id: str) -> tuple[Manifest | None, str | None]:
        found = self.read(capture_id)
        return (self.parse(capture_id, found[0]), found[1]) if found else (None, None)

    def manifest(self, capture_id: str) -> Manifest:
        return self.live(capture_id, self.find(capture_id))

    def live(self, capture_id: str, found: Manifest | None) -> Manifest:
        if found is None or found.superseded:
            raise Superseded(self.folder.location, _SUPERSEDED.format(capture_id))
        return found

    def missing(self, found: Iterable[Manifest]) -> set[str]:
        """The files that these captures should have, and lack."""
        with self.folder.naming():
            return self.folder.missing({name for manifest in found for name in files_of(manifest)})

    @contextmanager
    def drafts(self, capture_id: str) -> Iterator[Drafts]:
        """A local folder for the files of a capture until they are published."""
        with self.folder.naming(), self.folder.drafts(capture_id) as drafts:
            self.folder.create(MANIFESTS)  # From now on, a scan of a tree takes this for a lake.
            yield Drafts(drafts)

    def commit(
        self,
        capture_id: str,
        change: Callable[[Manifest], Manifest],
        drafts: Drafts,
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
            if found and found.removed and new and new.generation > found.generation:
                found = None
            manifest = change(self.live(capture_id, found or new))
            if manifest == found and not describe:
                return manifest
            manifest = replace(manifest, format_version=FORMAT_VERSION)
            # Whoever writes this table last goes on until the manifest agrees with it.
            describe = describe or not found or manifest.capture != found.capture
            if describe and not manifest.packed:
                file, row = own_file(manifest, Part("captures")), captures_frame(manifest.capture)
                write_table(drafts.path(file), "captures", capture_id, [row])
                self.folder.publish(drafts.path(file), file)
            self._note_change(capture_id, version)
            if self.folder.swap(name, msgspec.json.encode(manifest) + b"\n", version):
                return manifest
            new = None if found else new  # One that was removed meanwhile is not brought back.
            time.sleep(random.uniform(0, min(attempt, 10) * _PAUSE_S))
        cause = f"the store refused {_MOST_RACES} conditional writes in a row"
        raise Unavailable(f"{self.folder.location}/{name}", cause)

    def add(
        self, seen: Manifest, change: Callable[[Manifest], Manifest], drafts: Drafts
    ) -> Manifest:
        """Commit files that were published under the names that `seen` gives them."""

        def if_the_same(now: Manifest) -> Manifest:
            return change(
                self.live(seen.capture_id, now if now.generation == seen.generation else None)
            )

        return self.commit(seen.capture_id, if_the_same, drafts)

    def _note_change(self, capture_id: str, version: str | None) -> None:
        name = f"{CHANGES}/{capture_id}.{version_mark(version)}.{os.urandom(6).hex()}"
        if self.folder.notes_changes and not self.folder.swap(name, b"\n", None):
            raise Unavailable(f"{self.folder.location}/{name}", "the store refused to write it")

    def remove_sealed(self, capture_id: str) -> None:
        """The manifest goes last, since it keeps other writers away from the files."""
        with self.drafts(capture_id):
            found, version = self._versioned(capture_id)
            if found and version and found.superseded:
                self.folder.remove_files(spent_files(found))
                self.retire(capture_id, found.generation)
                self.folder.remove_version(manifest_name(capture_id), version)

    def remove_unlisted(self, capture_id: str, names: Collection[str], version: str | None) -> bool:
        """Remove files that no manifest lists, if the capture still has none, or the damaged one
        of `version`. The caller has the capture's turn."""
        self.retire(capture_id, max(map(generation_of, names), default=0))
        # From here on, a writer that commits these names finds them retired.
        if is_due := (self.read(capture_id) or (b"", None))[1] == version:
            self.folder.remove_files(names)
        return is_due

    def retire(self, capture_id: str, generation: int) -> None:
        name = f"{_retired(capture_id)}/{generation}"
        if self.folder.may_have_others(capture_id) and not self.folder.swap(name, b"\n", None):
            self.folder.read(name)  # It is retired already.

    def first_generation(self, capture_id: str) -> int:
        """The first that is not retired."""
        with self.folder.naming():
            names = self.folder.names(_retired(capture_id))
        return max((int(name) + 1 for name in names if name.isdecimal()), default=0)

    def clear_drafts(self) -> None:
        """Those of dead writers."""
        with self.folder.naming():
            subjects = {name.removesuffix(".lock") for name in self.folder.names(DRAFTS)}
            for subject in filter(is_id, subjects):
                if not self.folder.in_use(subject, f"{DRAFTS}/{subject}"):
                    with self.folder.drafts(subject):
                        pass  # Taking a subject's turn clears its drafts.

    def put(self, name: str, content: bytes, drafts: Drafts) -> None:
        drafts.path(name).write_bytes(content)
        self.folder.publish(drafts.path(name), name)


def _retired(capture_id: str) -> str:
    """Not even the ID of a removed capture stays in the lake."""
    return f"{RETIRED}/{xxh3_64_hexdigest(capture_id.encode())}"


def version_mark(version: str | None) -> str:
    return xxh3_64_hexdigest((version or "").encode())


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None
