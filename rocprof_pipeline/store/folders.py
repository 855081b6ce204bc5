"""The folder that holds a lake, on a disk or in an object store.

Either way a file appears whole or not at all. It is first written to a local draft, and then
renamed on a disk or uploaded to an object store, where nothing is ever renamed.
"""

import errno
import fcntl
import os
import shutil
import tempfile
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from rocprof_pipeline.kernels.threads import is_exiting, read_ahead
from rocprof_pipeline.readers.buckets import REQUESTS_AT_ONCE, Bucket, Conflict, Entry, RemoteFile
from rocprof_pipeline.readers.locations import resolve, shown
from rocprof_pipeline.readers.scratch import scratch_folder
from rocprof_pipeline.tables.errors import SourceError, Unavailable

Item = TypeVar("Item")
Result = TypeVar("Result")

# Lake engines pass over names that start with an underscore.
DRAFTS = "_drafts"
CHECKPOINTS = "_checkpoints"
_SYNCS_AT_ONCE = 16
# Arrow states no number for what it finds wrong in a file.
_OF_CONTENT = (None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EINVAL)


class Folder(ABC):
    """Names are relative, with `/`. A missing file is a `FileNotFoundError`.

    `location` is as the user wrote it, and `address` as it reads from any working folder.
    """

    requests_at_once = 1
    # Whether the writers of one subject take turns.
    has_locks = True
    # Whether listing the manifests takes so long that writers leave a note of each change.
    notes_changes = False
    # How many manifests a reader can open in the time that it takes to renew the catalog.
    most_uncatalogued = 64

    def __init__(self, location: str, address: str) -> None:
        self.location = location.rstrip("/") or location
        self.address = address

    @staticmethod
    def at(location: str) -> "Folder":
        filesystem, path = resolve(location)
        if filesystem is None:
            return DiskFolder(location, Path(os.path.normpath(Path(path).absolute())))
        return ObjectFolder(shown(location), filesystem, path)

    @contextmanager
    def naming(self, name: str = "") -> Iterator[None]:
        """Turn a failure of the storage, or a damaged file, into an error that says where."""
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            cause = getattr(error, "strerror", None) or str(error)
            kind = SourceError if getattr(error, "errno", None) in _OF_CONTENT else Unavailable
            raise kind(f"{self.location}/{name}".rstrip("/"), cause) from error

    def is_at(self, location: str) -> bool:
        return shown(location) == self.address

    def refuse_outage(self) -> None:
        with self.naming():
            self.names("")

    def each(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Like `map`, with as many requests at once as the storage is good for."""
        return read_ahead(work, items, self.requests_at_once)

    def publish_all(self, drafts: Mapping[str, Path]) -> None:
        """Each under its name."""
        list(self.each(lambda name: self.publish(drafts[name], name), drafts))

    def uri(self, name: str) -> str:
        return f"{self.address}/{name}"

    def delta_options(self) -> dict[str, str]:
        """What the package deltalake needs to reach the folder as we do."""
        return {}

    def is_locked(self, subject: str) -> bool:
        """Whether a writer of `subject` is known to be at work."""
        return False

    def may_have_others(self, subject: str) -> bool:
        """Whether any writer but that of `subject` may be at work."""
        return True

    def abandoned_uploads(self, clear: bool) -> list[str]:
        """Uploads in parts that a dead writer left open, which are billed though not listed."""
        return []

    @abstractmethod
    def stamps(self, folder: str) -> dict[str, str]:
        """For each file in `folder`, a text that changes when the file does."""

    @abstractmethod
    def files(self, folder: str) -> dict[str, bool]:
        """The names of all files under `folder`, and whether each is too new to be given up."""

    @abstractmethod
    def remove_files(self, names: Collection[str]) -> None:
        """Those that are there."""

    @abstractmethod
    def remove_version(self, name: str, version: str) -> None:
        """Remove a file if it still is of `version`."""

    @abstractmethod
    def open(self, name: str) -> pa.NativeFile | RemoteFile: ...

    @abstractmethod
    def read(self, name: str, limit: int = 1 << 40) -> tuple[bytes, str]:
        """The first `limit` bytes of a file, and its version."""

    @abstractmethod
    def swap(self, name: str, content: bytes, version: str | None) -> bool:
        """Write a file only if it still is of `version` or, for None, still is not there."""

    @abstractmethod
    def missing(self, names: Collection[str]) -> set[str]:
        """Those of the files that are not there."""

    @abstractmethod
    def move(self, name: str, target: str) -> None: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """What lies directly in `folder`, sorted; nothing if it is not there."""

    @abstractmethod
    def create(self, folder: str) -> None: ...

    @abstractmethod
    def publish(self, draft: Path, name: str) -> None: ...

    @abstractmethod
    def remove(self, name: str) -> None:
        """Remove a file, or a folder with all in it, if it is there."""

    @abstractmethod
    def drafts(self, subject: str) -> AbstractContextManager[Path]:
        """An empty local folder. On a disk, other writers of `subject` wait for their turn."""

    @abstractmethod
    def in_use(self, subject: str, name: str) -> bool:
        """Whether the writer of `subject` that made `name` may still be at work."""


class DiskFolder(Folder):
    def __init__(self, location: str, root: Path) -> None:
        super().__init__(location, str(root))
        self.root = root

    def is_at(self, location: str) -> bool:
        with suppress(OSError):
            return self.root.samefile(location)
        return False

    def uri(self, name: str) -> str:
        return (self.root / name).as_uri()

    def stamps(self, folder: str) -> dict[str, str]:
        found = {}
        with suppress(FileNotFoundError), os.scandir(self.root / folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    its = entry.stat()
                    found[entry.name] = f"{its.st_ino} {its.st_size} {its.st_ctime_ns}"
        return found

    def files(self, folder: str) -> dict[str, bool]:
        start = len(self.address.rstrip("/")) + 1
        tree = os.walk(self.root / folder)
        return {f"{parent[start:]}/{name}": False for parent, _, names in tree for name in names}

    def remove_files(self, names: Collection[str]) -> None:
        for name in names:
            (self.root / name).unlink(missing_ok=True)
        for parent in {name.rpartition("/")[0] for name in names if name.count("/") > 1}:
            with suppress(OSError):  # Other files are in it.
                (self.root / parent).rmdir()

    def remove_version(self, name: str, version: str) -> None:
        with self.drafts(xxh3_128_hexdigest(name.encode())), suppress(FileNotFoundError):
            if self.read(name)[1] == version:
                self.remove(name)

    def open(self, name: str) -> pa.NativeFile:
        return local_file(self.root / name)

    def read(self, name: str, limit: int = 1 << 40) -> tuple[bytes, str]:
        with (self.root / name).open("rb") as file:
            content = file.read(min(limit, os.fstat(file.fileno()).st_size))
        return content, xxh3_128_hexdigest(content)

    def swap(self, name: str, content: bytes, version: str | None) -> bool:
        with self.drafts(xxh3_128_hexdigest(name.encode())) as drafts:
            if version != (None if self.missing([name]) else self.read(name)[1]):
                return False
            (drafts / "draft").write_bytes(content)
            self.publish(drafts / "draft", name)
        return True

    def missing(self, names: Collection[str]) -> set[str]:
        absent = set()
        for name in names:
            try:
                os.stat(f"{self.address}/{name}")  # noqa: PTH116 (a Path takes longer to make)
            except (FileNotFoundError, NotADirectoryError):
                absent.add(name)
        return absent

    def move(self, name: str, target: str) -> None:
        self.publish(self.root / name, target)

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(entry.name for entry in os.scandir(self.root / folder))
        except FileNotFoundError:
            return []

    def create(self, folder: str) -> None:
        (self.root / folder).mkdir(parents=True, exist_ok=True)

    def publish(self, draft: Path, name: str) -> None:
        self.publish_all({name: draft})

    def publish_all(self, drafts: Mapping[str, Path]) -> None:
        """A disk takes many syncs at once in little more time than one."""
        at_once = len(drafts) > 1 and not is_exiting()
        list((_syncing().map if at_once else map)(_sync, drafts.values()))
        for name, draft in drafts.items():
            self.place(draft, name)

    def place(self, synced: Path, name: str) -> None:
        self.create(name.rpartition("/")[0])
        synced.replace(self.root / name)

    def remove(self, name: str) -> None:
        path = self.root / name
        with suppress(FileNotFoundError):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    @contextmanager
    def drafts(self, subject: str) -> Iterator[Path]:
        name = f"{DRAFTS}/{subject}"
        with _locked(self.root / f"{name}.lock"):
            self.remove(name)  # What a dead writer left.
            try:
                # A folder of its own keeps a writer safe where locks do not reach across hosts.
                own = self.root / name / os.urandom(8).hex()
                own.mkdir(parents=True)
                yield own
            finally:
                self.remove(name)

    def in_use(self, subject: str, name: str) -> bool:
        return self.is_locked(subject)

    def may_have_others(self, subject: str) -> bool:
        others = {name.removesuffix(".lock") for name in self.names(DRAFTS)} - {subject}
        return any(map(self.is_locked, others))

    def is_locked(self, subject: str) -> bool:
        with suppress(FileNotFoundError), (self.root / DRAFTS / f"{subject}.lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError:
                return True
        return False


class Drafts(DiskFolder):
    """Files that are not published yet. They lie side by side, which saves making folders."""

    def __init__(self, root: Path) -> None:
        super().__init__(str(root), root)

    def path(self, name: str) -> Path:
        return self.root / name.replace("/", ".")

    def open(self, name: str) -> pa.NativeFile:
        return local_file(self.path(name))

    def publish_to(self, folder: Folder, names: Iterable[str]) -> None:
        folder.publish_all({name: self.path(name) for name in names})


@cache
def _syncing() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_SYNCS_AT_ONCE)


def _sync(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        os.fsync(file.fileno())


def local_file(path: Path, mode: str = "rb") -> pa.NativeFile:
    """By its bytes, since pyarrow takes text only if it is UTF-8."""
    return pa.OSFile(os.fsencode(path), mode)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a lock that ends with this process, however that ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with path.open("a") as lock:
            with suppress(OSError):  # Some cluster file systems are mounted without locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not _lies_at(os.fstat(lock.fileno()), path):
                continue  # The last holder removed the file that we waited on.
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return


def _lies_at(status: os.stat_result, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(status, path.stat())
    return False


class ObjectFolder(Folder):
    # There are no locks here, so a writer counts as dead once it has been silent for this long.
    grace_s = 3600.0
    has_locks = False
    requests_at_once = REQUESTS_AT_ONCE
    notes_changes = True
    most_uncatalogued = 8

    def __init__(self, location: str, bucket: Bucket, root: str) -> None:
        super().__init__(location, location)
        self._bucket, self._root = bucket, root.rstrip("/")

    def delta_options(self) -> dict[str, str]:
        return self._bucket.settings(self._root)

    def stamps(self, folder: str) -> dict[str, str]:
        start = len(self._path(folder)) + 1
        return {
            its.path[start:]: its.etag for its in self._bucket.entries(self._path(f"{folder}/"))
        }

    def files(self, folder: str) -> dict[str, bool]:
        entries = self._bucket.entries(self._path(f"{folder}/"))
        return {self._name(entry): self._is_new(entry) for entry in entries}

    def remove_files(self, names: Collection[str]) -> None:
        self._bucket.delete_all([*map(self._path, names)])

    def remove_version(self, name: str, version: str) -> None:
        with suppress(Conflict, FileNotFoundError):
            self._bucket.delete(self._path(name), version)

    def abandoned_uploads(self, clear: bool) -> list[str]:
        old = [its for its in self._bucket.open_uploads(self._path("")) if not self._is_new(its)]
        for upload in old if clear else ():
            self._bucket.abort(upload)
        return [*map(self._name, old)]

    def open(self, name: str) -> RemoteFile:
        return RemoteFile(self._bucket, self._path(name))

    def read(self, name: str, limit: int = 1 << 40) -> tuple[bytes, str]:
        content, _, etag = self._bucket.read(self._path(name), f"0-{limit - 1}")
        return content, etag

    def swap(self, name: str, content: bytes, version: str | None) -> bool:
        with suppress(Conflict, FileNotFoundError):
            self._bucket.put(self._path(name), content, version)
            return True
        with suppress(FileNotFoundError):  # If an answer is lost, the next attempt meets its own.
            return self.read(name)[0] == content
        return False

    def missing(self, names: Collection[str]) -> set[str]:
        """By a listing for each table, which tells of a thousand files a request."""
        tables = defaultdict(list)
        for name in names:
            tables[name.partition("/")[0]].append(name)
        prefixes = map(os.path.commonprefix, tables.values())
        return set(names).difference(*self.each(self._beginning, prefixes))

    def move(self, name: str, target: str) -> None:
        self._bucket.copy(self._path(name), self._path(target))
        self._bucket.delete(self._path(name))

    def names(self, folder: str) -> list[str]:
        return self._bucket.names(self._path(folder).rstrip("/"))

    def create(self, folder: str) -> None:
        """A prefix needs no making."""

    def publish(self, draft: Path, name: str) -> None:
        self._bucket.upload(draft, self._path(name))

    def remove(self, name: str) -> None:
        self._bucket.delete_all([entry.path for entry in self._entries(name)])

    @contextmanager
    def drafts(self, subject: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
            yield Path(folder)

    def in_use(self, subject: str, name: str) -> bool:
        entries = self._entries(name)  # Some servers list a prefix that is empty.
        return not entries or any(map(self._is_new, entries))

    def _is_new(self, entry: Entry) -> bool:
        return time.time() - entry.mtime_ns / 1e9 < self.grace_s

    def _name(self, entry: Entry) -> str:
        return entry.path.removeprefix(f"{self._root}/")

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _beginning(self, prefix: str) -> list[str]:
        return [*map(self._name, self._bucket.entries(self._path(prefix)))]

    def _entries(self, name: str) -> list[Entry]:
        """The file `name`, or those in the folder `name`."""
        path = self._path(name)
        return [its for its in self._bucket.entries(path) if f"{its.path}/".startswith(f"{path}/")]
