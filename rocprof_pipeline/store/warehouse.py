"""A lake compacted into large files, for warehouses that are slow on many small ones."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa

from rocprof_pipeline.readers.locations import MANIFESTS
from rocprof_pipeline.store.catalog import LakeCatalog
from rocprof_pipeline.store.folders import Folder
from rocprof_pipeline.store.lake import Lake, Location
from rocprof_pipeline.store.manifests import Manifest
from rocprof_pipeline.store.parquet import captures_frame, open_writer, regrouped
from rocprof_pipeline.store.parts import Parts
from rocprof_pipeline.store.schemas import STORED, parts_of
from rocprof_pipeline.tables.declarations import MOMENT
from rocprof_pipeline.tables.errors import ProfilerError, SourceError

FILE_BYTES = 1 << 29
GROUP_BYTES = 1 << 26

# Not `date` and `architecture`: engines disagree about a column that is also a partition.
_PARTITIONS = ("capture_date", "capture_architecture")
_FINISHED = "_SUCCESS"
_STAGED = "_staged"
_SQL_TYPES = {"int64": "BIGINT", "double": "DOUBLE", "large_string": "STRING", "bool": "BOOLEAN"}
_SQL_TYPES[str(MOMENT)] = "TIMESTAMP"


def export(lake: Location, destination: Location, *, force: bool = False) -> str:
    """Compact the committed captures into large Parquet files, and give the tables' definitions.

    The files are partitioned by the capture's date and architecture. The definitions are in the
    Hive dialect of SQL. `force` replaces an earlier export.

    >>> import rocprof_pipeline as rp, tempfile
    >>> lake, warehouse = tempfile.mkdtemp(), tempfile.mkdtemp()
    >>> _ = rp.simulate().write(lake)
    >>> print(rp.export(lake, warehouse).splitlines()[0])
    CREATE EXTERNAL TABLE `captures` (
    """
    source, target = Lake.existing(lake), Lake(destination).folder
    partitions: dict[str, list[Manifest]] = defaultdict(list)
    for manifest in LakeCatalog.read(source, audit=True).whole().manifests():
        partitions[_partition(manifest)].append(manifest)
    with target.naming():
        # An earlier export stays as it is until all of this one has arrived.
        stage = f"{_STAGED}/" if _holds_an_export(target, force) else ""
        with target.drafts("export") as drafts:
            target.remove(_STAGED)
            names = []
            for table, partition in _pieces(partitions):
                frames = _frames(source, table, partitions[partition])
                for part, draft in enumerate(_files(drafts / table, table, frames)):
                    names.append(f"{table}/{partition}/part-{part:05}.parquet")
                    target.publish(draft, stage + names[-1])
            if stage:
                _replace_earlier(target, names)
            (drafts / _FINISHED).touch()
            target.publish(drafts / _FINISHED, _FINISHED)
    return "\n".join(_definition(table, target.address) for table in STORED)


def _partition(manifest: Manifest) -> str:
    """Built from fixed patterns, so that no text from a capture becomes part of a path."""
    architectures = set(manifest.capture.architectures or ())
    architecture = "mixed" if len(architectures) > 1 else "".join(architectures)
    stated = {
        r"[0-9]{4}-[0-9]{2}-[0-9]{2}": manifest.capture.date or "",
        r"gfx[0-9a-f]{3,4}|mixed": architecture,
    }
    values = [
        text if re.fullmatch(pattern, text) else "unknown" for pattern, text in stated.items()
    ]
    return "/".join(f"{key}={value}" for key, value in zip(_PARTITIONS, values, strict=True))


def _pieces(partitions: dict[str, list[Manifest]]) -> Iterator[tuple[str, str]]:
    """Each table's partitions with rows. One without any has one too, so that it can be queried."""
    filled = {
        partition: {"captures", *(part.table for its in manifests for part in parts_of(its))}
        for partition, manifests in partitions.items()
    }
    for table in STORED:
        own = [partition for partition, tables in filled.items() if table in tables]
        yield from ((table, partition) for partition in own or list(filled)[:1])


def _holds_an_export(target: Folder, force: bool) -> bool:
    present = target.names("")
    if MANIFESTS in present:
        raise SourceError(target.location, "this is a lake; export to another folder")
    earlier = [name for name in (_FINISHED, *STORED) if name in present]
    if earlier and not force:
        raise ProfilerError(f"{target.location} already holds {earlier[-1]}; --force replaces it.")
    return bool(earlier)


def _replace_earlier(target: Folder, names: list[str]) -> None:
    for name in (_FINISHED, *STORED):
        target.remove(name)
    for name in names:
        target.move(f"{_STAGED}/{name}", name)
    target.remove(_STAGED)


def _frames(lake: Lake, table: str, manifests: list[Manifest]) -> Iterator[pl.DataFrame]:
    for manifest in manifests:
        if table == "captures":
            row = captures_frame(manifest.capture)
            yield row.with_columns(capture_id=pl.lit(manifest.capture_id))
        else:
            yield from Parts(lake, manifest).current(table)


def _files(draft: Path, table: str, frames: Iterator[pl.DataFrame]) -> Iterator[Path]:
    """Fill `draft` again and again. Even no rows give a file."""
    groups = regrouped(frames, GROUP_BYTES)
    group = next(groups, None)
    while True:
        with open_writer(draft, STORED[table]) as writer:
            while group is not None:
                writer.write_table(group.to_arrow().cast(STORED[table]))
                group = next(groups, None)
                if draft.stat().st_size >= FILE_BYTES:
                    break
        yield draft
        if group is None:
            return


def _definition(table: str, location: str) -> str:
    columns = ",\n".join(f"  `{field.name}` {_sql_type(field.type)}" for field in STORED[table])
    partitions = ", ".join(f"`{name}` STRING" for name in _PARTITIONS)
    quoted = f"{location}/{table}".replace("\\", "\\\\").replace("'", "\\'")
    return (
        f"CREATE EXTERNAL TABLE `{table}` (\n{columns}\n)\n"
        f"PARTITIONED BY ({partitions})\nSTORED AS PARQUET\nLOCATION '{quoted}';\n"
        f"MSCK REPAIR TABLE `{table}`;\n"
    )


def _sql_type(kind: pa.DataType) -> str:
    if pa.types.is_large_list(kind):
        return f"ARRAY<{_sql_type(kind.value_type)}>"
    return _SQL_TYPES[str(kind)]
