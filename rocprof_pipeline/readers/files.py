"""One input file, wherever it lies and however it is compressed."""

import gzip
import io
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import IO, Any

from xopen import xopen
from xxhash import xxh3_64_hexdigest

from rocprof_pipeline.kernels.threads import read_ahead
from rocprof_pipeline.readers.buckets import REQUESTS_AT_ONCE, Bucket, Conflict
from rocprof_pipeline.readers.scratch import scratch_file
from rocprof_pipeline.readers.scratch import scratch_folder as scratch_folder
from rocprof_pipeline.tables.errors import SourceError, Unavailable

HEAD_BYTES = 1 << 16
CHANGED = "it has changed since it was scanned. Scan it again."
_GONE = "it has changed since it was scanned: it is no longer there."
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")
_STATE = attrgetter("size", "mtime_ns", "version")
_PART_BYTES = 1 << 24
_END_BYTES = 1 << 17
# Holds the first block of a stream, which zstd needs whole.
_COMPRESSED_HEAD_BYTES = 1 << 20


@dataclass(frozen=True)
class SourceFile:
    """A file as it was when it was listed. What is read of it is of that `version`, or refused.

    `name` is what messages show. `path` is absolute, or within the bucket `filesystem`. `grows` is
    a hash of the start of a file that may be added to, of which just `size` bytes count.
    """

    name: str
    path: str
    size: int
    mtime_ns: int
    filesystem: Bucket | None = None
    version: str = ""
    grows: str = ""

    @classmethod
    def at(cls, path: str | Path) -> "SourceFile":
        try:
            return cls.of(str(path), str(Path(path).absolute()), Path(path).stat())
        except OSError as error:
            raise SourceError(path, error.strerror or str(error)) from error

    @classmethod
    def of(cls, name: str, path: str, status: os.stat_result) -> "SourceFile":
        # A copy can keep the size and the modification time, and not these.
        version = f"{status.st_ino}-{status.st_ctime_ns}"
        return cls(name, path, status.st_size, status.st_mtime_ns, None, version)

    def __hash__(self) -> int:
        return hash(self.path)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def basename(self) -> str:
        """The file's own name, less a suffix that only tells its compression."""
        return self.path.rpartition("/")[2].removesuffix(".gz").removesuffix(".zst")

    def so_far(self) -> "SourceFile":
        """The present bytes of a file whose writer may go on adding to it."""
        if self.grows or self.filesystem or self.compressed:
            return self
        return replace(self, grows=self._hash_of_start())

    def _hash_of_start(self) -> str:
        return xxh3_64_hexdigest(self._start(min(self.size, HEAD_BYTES)))

    def verify(self, missing_ok: bool = False) -> None:
        """Raise if the file is no longer as it was listed."""
        with self._reaching(missing_ok):
            if self.filesystem:
                if not (entry := self.filesystem.find(self.path)):
                    raise FileNotFoundError
                is_same = entry.etag == self.version
            else:
                status = os.stat(self.path)  # noqa: PTH116 (a Path takes longer to make)
                now = SourceFile.of(self.name, self.path, status)
                is_same = _STATE(now) == _STATE(self)
                if self.grows and not is_same and now.size >= self.size:
                    is_same = self._hash_of_start() == self.grows
            if not is_same:
                raise Unavailable(self.name, CHANGED)

    def parts(self) -> Iterator[bytes]:
        """The bytes as they are stored."""
        with self._reaching(), self._stored.open("rb") as stream:
            for start in range(0, self.size, 1 << 20):
                yield stream.read(min(1 << 20, self.size - start))
        verify_read([self])

    def _start(self, size: int) -> bytes:
        with self._reaching():
            if self.filesystem:
                return self.filesystem.read(self.path, f"0-{size - 1}")[0] if self.size else b""
            try:
                with Path(self.path).open("rb") as stream:
                    return stream.read(size)
            except (FileNotFoundError, PermissionError) as error:  # These cost only this file.
                raise SourceError(self.name, str(error.strerror)) from error

    @cached_property
    def _stored_head(self) -> bytes:
        return self._start(HEAD_BYTES)

    @property
    def compressed(self) -> bool:
        return self._stored_head.startswith(_COMPRESSED)

    @cached_property
    def head(self) -> bytes:
        """The first bytes of the content, by which its format is told."""
        if not self.compressed:
            return self._stored_head
        _unpack(io.BytesIO(self._start(_COMPRESSED_HEAD_BYTES)), head := io.BytesIO(), HEAD_BYTES)
        return head.getvalue()[:HEAD_BYTES]

    def local(self) -> Path:
        """The content as a plain local file: itself, or a copy that lasts as long as `self`."""
        return self._plain[0]

    @contextmanager
    def stream(self) -> Iterator[IO[bytes]]:
        """The content from start to end. Unpacking it twice costs less than a copy on disk."""
        if self._is_streamed:
            with self._unpacking() as content:
                yield content
        else:
            with self._reaching(), self.local().open("rb") as content:
                yield content

    @cached_property
    def packed_ends(self) -> tuple[int, bytes, bytes] | None:
        """The size, start and end of a large compressed file's content, without a copy on disk."""
        if self.size <= _END_BYTES or not self.compressed:
            return None
        size, last = self.tail(_END_BYTES)
        with self.stream() as content:
            return size, content.read(_END_BYTES), last

    def tail(self, length: int) -> tuple[int, bytes]:
        """The size of the content, and its last bytes."""
        if self.compressed and vars(self).get("_is_sound", True):
            with self._unpacking() as content:
                found = _tail(content, length)
            vars(self)["_is_sound"] = found is not None
            if found:
                return found
        with self.stream() as content:
            size = content.seek(0, os.SEEK_END)
            content.seek(max(0, size - length))
            return size, content.read(length)

    @property
    def _is_streamed(self) -> bool:
        """What can be saved of a broken stream is read from its copy."""
        if self.compressed and "_is_sound" not in vars(self):
            self.tail(1)
        return self.compressed and vars(self)["_is_sound"]

    @contextmanager
    def _unpacking(self) -> Iterator[IO[bytes]]:
        with self._reaching(), self._nameless() as stored:
            yield xopen(stored, "rb", threads=0)

    def _nameless(self) -> IO[bytes]:
        """xopen would go by a file's suffix rather than by its content."""
        return os.fdopen(os.open(self._stored, os.O_RDONLY), "rb")

    @property
    def damage(self) -> str | None:
        """Why `local()` holds only the start of the content, if its compressed stream broke."""
        return None if vars(self).get("_is_sound") else self._plain[1]

    @property
    def _plain(self) -> tuple[Path, str | None]:
        """Before Python 3.12, `cached_property` would let only one file be unpacked at a time."""
        own = vars(self)
        with own.setdefault("_lock", threading.Lock()):
            if "_unpacked" not in own:
                own["_unpacked"] = self._unpack_whole()
            return own["_unpacked"]

    def _unpack_whole(self) -> tuple[Path, str | None]:
        if not self.compressed:
            return self._stored, None
        with self._reaching(), self._nameless() as stored, self._copy() as copy:
            return Path(copy.name), _unpack(stored, copy, None)

    @cached_property
    def _stored(self) -> Path:
        """An object is fetched once, so that its records and its hash are of the same bytes."""
        if not self.filesystem:
            return Path(self.path)
        with self._copy() as copy:
            for start in range(0, self.size, _PART_BYTES):
                span = f"{start}-{start + _PART_BYTES - 1}"
                with self._reaching():
                    content, _, etag = self.filesystem.read(self.path, span, self.version)
                if etag != self.version:
                    raise Unavailable(self.name, CHANGED)
                copy.write(content)
        return Path(copy.name)

    @contextmanager
    def _copy(self) -> Iterator[IO[bytes]]:
        try:
            with scratch_file(self).open("wb") as copy:
                yield copy
        except OSError as error:
            raise Unavailable(self.name, f"it cannot be copied to TMPDIR ({error})") from error

    @contextmanager
    def _reaching(self, missing_ok: bool = False) -> Iterator[None]:
        try:
            yield
        except Conflict as error:
            raise Unavailable(self.name, CHANGED) from error
        except FileNotFoundError as error:
            if not missing_ok:
                raise Unavailable(self.name, _GONE) from error
        except OSError as error:
            raise Unavailable(self.name, f"it cannot be read now ({error.strerror})") from error


def verify_read(files: Sequence[SourceFile]) -> None:
    """After a read. An object's was of a private copy, which was verified as it was fetched."""
    for file in files:
        if not file.filesystem:
            file.verify()


def verify_kept(files: Sequence[SourceFile]) -> None:
    """Before a query. What was read of a file stays true if the file is only removed."""
    at_once = REQUESTS_AT_ONCE if any(file.filesystem for file in files) else 1
    list(read_ahead(lambda file: file.verify(missing_ok=True), files, at_once))


def _unpack(stored: IO[bytes], target: IO[bytes], limit: int | None) -> str | None:
    """A read that fails loses all its bytes, so a damaged stream is read again in small steps."""
    is_gzip = stored.read(2) == _COMPRESSED[0]
    stored.seek(0)
    quick = xopen(stored, "rb", threads=0)
    if not _copy_stream(quick, target, limit, limit or 1 << 20):
        return None
    stored.seek(0)
    target.seek(0)
    slow = gzip.GzipFile(fileobj=stored) if is_gzip else xopen(stored, "rb", threads=0)
    return _copy_stream(slow, target, limit, 1 << 12)


def _tail(stream: Any, length: int) -> tuple[int, bytes] | None:
    """None if the stream is broken."""
    step = max(length, 1 << 20)
    size, earlier, latest = 0, bytearray(step), bytearray(step)
    try:
        while (count := stream.readinto(latest)) == step:
            size, earlier, latest = size + count, latest, earlier
    except Exception as error:
        if getattr(error, "errno", None):
            raise
        return None
    return size + count, bytes(earlier[:size] + latest[:count])[-length:]


def _copy_stream(stream: Any, target: IO[bytes], limit: int | None, step: int) -> str | None:
    while limit is None or target.tell() < limit:
        try:
            chunk = stream.read1(step)
        except Exception as error:  # Each codec has an error class of its own.
            if getattr(error, "errno", None):
                raise
            return f"its compressed stream is cut or damaged ({error})"
        if not chunk:
            break
        target.write(chunk)
    return None
