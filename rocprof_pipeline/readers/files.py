"""One input file, wherever it lies and however it is compressed."""

import shutil
import tempfile
import weakref
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from rocprof_pipeline.readers.scratch import scratch_folder
from rocprof_pipeline.tables.errors import SourceError

HEAD_BYTES = 1 << 16
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")


@dataclass(frozen=True)
class SourceFile:
    """`name` is what messages show. `path` is absolute, or within a pyarrow `filesystem`."""

    name: str
    path: str
    size: int
    mtime_ns: int
    filesystem: Any = None

    @classmethod
    def at(cls, path: str | Path) -> "SourceFile":
        try:
            status = Path(path).stat()
        except OSError as error:
            raise SourceError(path, error.strerror or str(error)) from error
        return cls(str(path), str(Path(path).absolute()), status.st_size, status.st_mtime_ns)

    def __hash__(self) -> int:
        return hash(self.path)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def basename(self) -> str:
        """The file's own name, less a suffix that only tells its compression."""
        return self.path.rpartition("/")[2].removesuffix(".gz").removesuffix(".zst")

    def raw(self) -> IO[bytes]:
        """The bytes as they are stored."""
        try:
            if self.filesystem is None:
                return Path(self.path).open("rb")
            return self.filesystem.open_input_file(self.path)
        except OSError as error:
            raise SourceError(self.name, error.strerror or str(error)) from error

    @cached_property
    def _stored_head(self) -> bytes:
        with self.raw() as stream:
            return stream.read(HEAD_BYTES)

    @property
    def compressed(self) -> bool:
        return self._stored_head.startswith(_COMPRESSED)

    @cached_property
    def head(self) -> bytes:
        """The first bytes of the content, by which its format is told."""
        if not self.compressed:
            return self._stored_head
        with tempfile.SpooledTemporaryFile(2 * HEAD_BYTES) as head:
            self._unpack(head, HEAD_BYTES)
            head.seek(0)
            return head.read(HEAD_BYTES)

    def local(self) -> Path:
        """The content as a plain local file: itself, or a copy that lasts as long as `self`."""
        return self._plain[0]

    @property
    def damage(self) -> str | None:
        """Why `local()` holds only the start of the content, if its compressed stream broke."""
        return self._plain[1]

    @cached_property
    def _plain(self) -> tuple[Path, str | None]:
        if self.filesystem is None and not self.compressed:
            return Path(self.path), None
        with tempfile.NamedTemporaryFile(dir=scratch_folder(), delete=False) as copy:
            weakref.finalize(self, Path(copy.name).unlink, missing_ok=True)
            return Path(copy.name), self._unpack(copy, None)

    def _unpack(self, target: IO[bytes], limit: int | None) -> str | None:
        with self.raw() as stored:
            if not self.compressed:
                shutil.copyfileobj(stored, target, 1 << 22)
                return None
            stream: Any = xopen(stored, "rb", threads=0)
            while limit is None or target.tell() < limit:
                try:
                    chunk = stream.read1(1 << 12)  # A read that fails loses all its bytes.
                except Exception as error:  # Each codec has an error class of its own.
                    return f"its compressed stream is cut or damaged ({error})"
                if not chunk:
                    break
                target.write(chunk)
        return None
