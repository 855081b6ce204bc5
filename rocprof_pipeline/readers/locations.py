"""From paths, globs and URLs to the files that they name. No file is opened."""

import errno
import glob
import os
import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from rocprof_pipeline.kernels.threads import refuse_fork
from rocprof_pipeline.readers.buckets import Bucket, Entry
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.scratch import clear_stale_scratch
from rocprof_pipeline.readers.trace_names import trace_files
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError, SourceError, Unavailable

Source = str | os.PathLike[str] | SourceFile

MANIFESTS = "_manifests"
# Where a lake has the runs that are being recorded, or whose recorder was killed.
SPOOLS = "_spools"
_WILDCARD = re.compile(r"[*?[]")
# Any other failure is of the file system, and a run would be taken for less than it is.
_LASTING = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG)
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://")


def natural(text: str) -> list[Any]:
    """A sort key that puts `pmc_2` before `pmc_10`."""
    parts = re.split(r"([0-9]{1,18})", text)
    return [int(part) if odd % 2 else part for odd, part in enumerate(parts)]


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def resolve(location: str | os.PathLike[str]) -> tuple[Bucket | None, str]:
    """A bucket and a path within it, or None and a local path."""
    text = os.fspath(location)
    if not _URL.match(text):
        return None, os.path.expanduser(text)  # noqa: PTH111 (Path would tidy the user's text)
    scheme, _, rest = text.partition("://")
    if scheme == "file":
        return None, unquote(rest.removeprefix("localhost"))
    if scheme != "s3":
        raise SourceError(shown(text), "only file:// and s3:// URLs can be opened")
    try:
        return Bucket.at(text), shown(text).removeprefix("s3://")
    except ValueError as error:
        raise SourceError(shown(text), str(error)) from error


def shown(url: str) -> str:
    """A URL without its keys and options, fit for messages and tables."""
    scheme, _, rest = url.partition("?")[0].partition("://")
    bucket, slash, path = rest.partition("/")
    return f"{scheme}://{bucket.rpartition('@')[2]}{slash}{path}".rstrip("/")


def _with_path(url: str, path: str) -> str:
    """The URL of another path in the same bucket, with the same keys and options."""
    parts = urlsplit(url)
    return parts._replace(path=f"/{path.partition('/')[2]}").geturl()


@dataclass
class Listing:
    """`named` holds the paths of the files that were asked for by name."""

    files: dict[str, SourceFile] = field(default_factory=dict)
    with_spools: bool = True
    named: set[str] = field(default_factory=set)
    lakes: list[str] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    _entered: set[tuple[int, int]] = field(default_factory=set)

    @property
    def folders(self) -> dict[str, list[SourceFile]]:
        """The files of each folder, in natural order. A decoded trace counts to the one above,
        and so do the traces that an inference server took as it captured its graphs."""
        folders: dict[str, list[SourceFile]] = {}
        decoded = {file.path for file in trace_files(list(self.files.values()))}
        for path in sorted(self.files, key=natural):
            is_below = path in decoded or parent_of(path).endswith("/capture_traces")
            folder = parent_of(parent_of(path) if is_below else path)
            folders.setdefault(folder, []).append(self.files[path])
        return folders

    def add(self, source: Source) -> None:
        if isinstance(source, SourceFile):
            self.files[source.path] = source
            return
        filesystem, path = resolve(source)
        if filesystem is not None:
            self._add_remote(os.fspath(source), filesystem, path)
        elif _WILDCARD.search(path) and not os.path.lexists(path):
            matches = glob.glob(path, recursive=True)  # noqa: PTH207 (the pattern may be absolute)
            if not matches:
                raise SourceError(path, "no file or folder matches this pattern")
            for match in sorted(matches, key=natural):
                self._walk(match)
        else:
            self._add_local(path)

    def _add_local(self, path: str) -> None:
        try:
            status = os.stat(path)  # noqa: PTH116 (Path would take "" for the current folder)
            if stat.S_ISDIR(status.st_mode):
                os.scandir(path).close()
        except (OSError, ValueError) as error:
            raise SourceError(path, getattr(error, "strerror", None) or str(error)) from error
        if stat.S_ISREG(status.st_mode):
            self.named.add(_absolute(path))
        elif not stat.S_ISDIR(status.st_mode):
            raise SourceError(path, "it is a pipe or a device; save its content to a file")
        self._walk(path)

    def _walk(self, top: str) -> None:
        pending = [os.path.normpath(top)]
        while pending:
            name = pending.pop()
            try:
                pending += self._visit(name)
            except OSError as error:
                cause = f"it cannot be opened ({error.strerror})"
                if error.errno not in _LASTING:
                    raise Unavailable(printable(name), cause) from error
                self.diagnostics.append(Diagnostic("entry_not_listed", printable(name), cause))

    def _visit(self, name: str) -> list[str]:
        """Takes in a file, or gives the entries of a folder with the first of them last."""
        status = Path(name).stat()
        if stat.S_ISREG(status.st_mode):
            file = SourceFile.of(printable(name), _absolute(name), status)
            self.files.setdefault(file.path, file)
        identity = (status.st_dev, status.st_ino)
        if not stat.S_ISDIR(status.st_mode) or identity in self._entered:
            return []
        self._entered.add(identity)
        with os.scandir(name) as listed:
            # Links come last, so that a folder is known by its own name and not by `latest`.
            entries = sorted(listed, key=lambda entry: (entry.is_symlink(), natural(entry.name)))
        if any(entry.name == MANIFESTS for entry in entries):
            self.lakes.append(name)
            spools = Path(name, SPOOLS).glob("*/*.spool") if self.with_spools else ()
            return sorted(map(str, spools), reverse=True)
        return [entry.path for entry in reversed(entries) if entry.name != ".git"]

    def _add_remote(self, url: str, bucket: Bucket, path: str) -> None:
        if "/" in path and (entry := bucket.find(path)):
            self.named.add(path)
            self.add(_remote_file(entry, bucket))
            return
        top = parent_of(_WILDCARD.split(path)[0]) if _WILDCARD.search(path) else path
        if top == path and bucket.holds(f"{path}/{MANIFESTS}/"):
            self.lakes.append(url)
            return
        pattern = f"{path}/*".replace("**/", "*")
        wanted = [its for its in bucket.entries(f"{top}/") if fnmatchcase(f"{its.path}/", pattern)]
        if not wanted:
            raise SourceError(shown(url), "there is no such object or prefix")
        lakes = {entry.path.partition(f"/{MANIFESTS}/")[0] for entry in wanted}
        lakes -= {entry.path for entry in wanted}
        self.lakes += [_with_path(url, lake) for lake in sorted(lakes)]
        inside_lakes = tuple(f"{lake}/" for lake in lakes)
        for entry in wanted:
            if not entry.path.startswith(inside_lakes):
                self.add(_remote_file(entry, bucket))


def listing(sources: Source | Iterable[Source], *, with_spools: bool = True) -> Listing:
    """Every file under `sources`. Lakes are named, and of their files only spools are listed."""
    refuse_fork()
    clear_stale_scratch()
    found = Listing(with_spools=with_spools)
    for source in each_source(sources):
        found.add(source)
    _drop_aliases(found.files)
    return found


def _drop_aliases(files: dict[str, SourceFile]) -> None:
    """A link to a file that is itself listed would count its run twice."""
    local = {path: Path(path) for path, file in files.items() if file.filesystem is None}
    links = {path for path in local if local[path].is_symlink()}
    plain = {local[path].resolve() for path in local.keys() - links} if links else set()
    for link in links:
        if local[link].resolve() in plain:
            del files[link]


def each_source(sources: Source | Iterable[Source]) -> list[Source]:
    many = isinstance(sources, Iterable) and not isinstance(sources, str | bytes)
    each: list[Any] = list(sources) if many else [sources]  # type: ignore[arg-type]
    for source in each:
        if not isinstance(source, str | os.PathLike | SourceFile):
            raise ProfilerError(f"A source is a path, a glob or a URL, not {source!r:.80}.")
    if not each:
        raise ProfilerError("The list of sources is empty.")
    return each


def beside(file: SourceFile, basename: str) -> SourceFile | None:
    """The file of that name in the same folder, if there is one."""
    path = f"{parent_of(file.path)}/{basename}"
    if file.filesystem is not None:
        entry = file.filesystem.find(path)
        return _remote_file(entry, file.filesystem) if entry else None
    if not Path(path).is_file():
        return None
    name = str(Path(file.name).with_name(printable(basename)))
    return SourceFile.of(name, path, Path(path).stat())


def printable(name: str) -> str:
    """A file's name as Arrow can hold it, which takes only UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def _absolute(path: str) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (Path.absolute keeps `..`, and resolve follows links)


def _remote_file(entry: Entry, bucket: Bucket) -> SourceFile:
    path, size, mtime_ns, etag = entry
    return SourceFile(f"s3://{path}", path, size, mtime_ns, bucket, etag)
