"""Temporary folders that do not stay behind, and output files that are whole or absent.

A process holds a lock in each of its folders. The lock ends with the process, however that ends,
so the next one can tell which folders to clear away.
"""

import atexit
import fcntl
import itertools
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, BinaryIO

from rocprof_pipeline.tables.errors import SourceError

_SCRATCH = "rocprof_pipeline-"
_DRAFT = ".rocprof_pipeline-"
# Locks may not reach across the hosts that share a folder, so each host judges only its own.
_LOCK = f"lock-{os.uname().nodename}"

_locks: dict[Path, IO[bytes]] = {}
_file_numbers = itertools.count()


@cache
def scratch_folder() -> Path:
    """This process's folder under TMPDIR, for unpacked sources and spilled batches."""
    return _new_folder(Path(tempfile.gettempdir()), _SCRATCH)


def scratch_file(owner: object) -> Path:
    """A name in `scratch_folder` for a file that lasts as long as `owner`."""
    path = scratch_folder() / f"file-{next(_file_numbers)}"
    weakref.finalize(owner, _discard, path, os.getpid())
    return path


def _discard(path: Path, process: int) -> None:
    if os.getpid() == process:  # A forked child leaves it to its parent.
        path.unlink(missing_ok=True)


@contextmanager
def written(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended well."""
    try:
        if Path(path).exists() and not Path(path).is_file():  # Such as a pipe or /dev/stdout.
            with Path(path).open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        folder = _new_folder(target.parent, _DRAFT)
        try:
            with (draft := folder / "draft").open("wb") as file:
                with suppress(FileNotFoundError):
                    os.close(os.open(target, os.O_WRONLY))  # A rename would ignore its protection.
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            _remove(folder)
    except OSError as error:
        raise SourceError(path, f"it cannot be written: {error.strerror or error}") from None


@cache
def clear_stale_scratch() -> None:
    with suppress(OSError):  # There is no TMPDIR, which matters only once it is needed.
        _clear_stale(Path(tempfile.gettempdir()), _SCRATCH)


@atexit.register
def remove_own_folders() -> None:
    for folder in list(_locks):
        _remove(folder)


def _new_folder(parent: Path, prefix: str) -> Path:
    _clear_stale(parent, prefix)
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    _locks[folder] = (folder / "unlocked").open("wb")
    with suppress(OSError):  # Some cluster file systems are mounted without locks.
        fcntl.flock(_locks[folder], fcntl.LOCK_EX)
        (folder / "unlocked").rename(folder / _LOCK)
    return folder


def _clear_stale(parent: Path, prefix: str) -> None:
    for folder in set(parent.glob(f"{prefix}*")) - _locks.keys():
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                with (folder / _LOCK).open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


def _remove(folder: Path) -> None:
    if lock := _locks.pop(folder, None):
        lock.close()  # On NFS, an open file would keep its folder.
        with suppress(OSError):
            # Under another name, since other threads may still be adding files.
            shutil.rmtree(folder.rename(f"{folder}-ended"))


def _disown() -> None:
    """A forked child must neither write to its parent's folders nor remove them."""
    _locks.clear()
    scratch_folder.cache_clear()


os.register_at_fork(after_in_child=_disown)
