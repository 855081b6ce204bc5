"""A Delta table that is kept in step with a lake, a capture at a time.

Each commit replaces the rows of some captures, and carries the number of a file that says which
revision of each capture the table then has. The two cannot disagree, whenever a writer dies. Of two
writers that began at one version, Delta lets only one commit.
"""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

import msgspec
import pyarrow as pa

from rocprof_pipeline.store.lake import Lake
from rocprof_pipeline.store.manifests import Id
from rocprof_pipeline.tables.errors import Unavailable
from rocprof_pipeline.tables.extras import optional

PUBLISHED = "_published"
_APPLICATION = "rocprof_pipeline"
_MOST_SMALL_FILES = 32
_SMALL_BYTES = 1 << 24


class Published:
    """`revisions` is what the table has, by capture. It is None if that is not known."""

    def __init__(self, target: Lake, name: str, exists: bool) -> None:
        self._target, self.name = target, name
        self._delta, self._options = optional("deltalake"), target.folder.delta_options()
        self._uri = target.folder.uri(name)
        self.revisions: dict[str, str] | None = {}
        self._table = self._number = None
        with self._naming(), suppress(self._delta.exceptions.TableNotFoundError):
            if exists:
                self._table = self._delta.DeltaTable(self._uri, storage_options=self._options)
                self._number = self._table.transaction_version(_APPLICATION)
        if self._number is not None:
            self.revisions = None
            with target.folder.naming(), suppress(FileNotFoundError, msgspec.DecodeError):
                content, _ = target.folder.read(self._state(self._number))
                self.revisions = msgspec.json.decode(content, type=dict[Id, str])

    @property
    def exists(self) -> bool:
        return self._table is not None

    def replace(
        self, stale: Collection[str], rows: pa.RecordBatchReader, revisions: Mapping[str, str]
    ) -> None:
        """Put `rows` in the place of those of the `stale` captures, which may be among them."""
        number, folder, earlier = int.from_bytes(os.urandom(7)), self._target.folder, self._number
        with folder.naming():
            if not folder.swap(self._state(number), msgspec.json.encode(revisions), None):
                raise Unavailable(folder.location, "the store refused to write a file")
        # The IDs are hexadecimal.
        among = f"capture_id IN ({', '.join(map(repr, sorted(stale)))})" if stale else None
        with self._naming():
            table = self._table or self._delta.DeltaTable.create(
                self._uri, rows.schema, storage_options=self._options
            )
            self._delta.write_deltalake(
                table,
                rows,
                mode="overwrite" if stale or self.revisions is None else "append",
                predicate=None if self.revisions is None else among,
                schema_mode="merge",
                commit_properties=self._delta.CommitProperties(
                    app_transactions=[self._delta.Transaction(_APPLICATION, number)]
                ),
            )
            sizes = pa.table(table.get_add_actions())["size_bytes"].to_pylist()
            if sum(size < _SMALL_BYTES for size in sizes) > _MOST_SMALL_FILES:
                table.optimize.compact()
                table.vacuum(dry_run=False)  # Only what has been out of use for a week.
        with folder.naming():
            folder.remove_files([] if earlier is None else [self._state(earlier)])

    def _state(self, number: int) -> str:
        return f"{PUBLISHED}/{self.name}.{number}.json"

    @contextmanager
    def _naming(self) -> Iterator[None]:
        where = f"{self._target.folder.location}/{self.name}"
        try:
            yield
        except self._delta.exceptions.CommitFailedError as error:
            raise Unavailable(
                where, f"another writer came first; publish again ({error})"
            ) from error
        except (self._delta.exceptions.DeltaError, OSError) as error:
            raise Unavailable(where, " ".join(str(error).split())) from error
