"""YAML and JSON files that users write: loaded safely, within limits, with their line numbers."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from xopen import xopen

from rocprof_pipeline.tables.errors import SourceError

MAX_BYTES = 16 << 20
MAX_NESTING = 64
# Values once every alias is written out, where a text counts as one more for each 64 characters.
# AMD's own definitions have about 20,000.
MAX_VALUES = 500_000

Kind = TypeVar("Kind")
_WORDS = {str: "text", list: "a list", dict: "a mapping", bool: "true or false"}


class Entries(dict[Any, Any]):
    """A mapping that knows where it was written, so that a complaint can point there."""

    source: str
    line: int
    repeated: frozenset[Any]

    def error(self, cause: str) -> SourceError:
        return SourceError(self.source, f"line {self.line}: {cause}")

    def field(self, key: str, kind: type[Kind], default: Kind | None = None) -> Kind:
        """The value of `key`, which must be there unless it has a default."""
        if key in self.repeated:
            raise self.error(f"'{key}' is given more than once")
        value = default if self.get(key) is None else self[key]
        if value is None:
            raise self.error(f"'{key}' is missing")
        if not isinstance(value, kind):
            raise self.error(f"'{key}' must be {_WORDS[dict if kind is Entries else kind]}")
        return value

    def list_of(self, key: str, kind: type[Kind], default: list[Kind] | None = None) -> list[Kind]:
        items = self.field(key, list, default)
        if not all(isinstance(item, kind) for item in items):
            raise self.error(
                f"each item of '{key}' must be {_WORDS[dict if kind is Entries else kind]}"
            )
        return items


def read_bytes(path: str | Path) -> bytes:
    """The content, unpacked if the file is compressed."""
    try:
        with Path(path).open("rb") as stored, xopen(stored, "rb", threads=0) as file:
            data = file.read(MAX_BYTES + 1)
    except Exception as error:  # Each codec has an error class of its own.
        raise SourceError(path, getattr(error, "strerror", None) or str(error)) from error
    if len(data) > MAX_BYTES:
        raise SourceError(path, f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    return data


def load_document(path: str | Path) -> Entries:
    return parse_document(read_bytes(path), str(path))


def parse_document(data: bytes, source: str) -> Entries:
    """The mapping that `data` holds. Each mapping within it is `Entries` too."""
    loader = _Loader(data)
    loader.source = source
    try:
        _check_limits(data, source)
        document = loader.get_single_data()
    except yaml.MarkedYAMLError as error:
        raise SourceError(source, _syntax_error(error, data)) from error
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise SourceError(
            source, f"line {line}: this is not UTF-8 text ({error.reason})"
        ) from error
    except UnicodeDecodeError as error:
        raise SourceError(source, "a YAML tag in it is not UTF-8") from error
    if not isinstance(document, Entries):
        cause = "it is empty" if document is None else "it is not a YAML or JSON mapping"
        raise SourceError(source, cause)
    return document


def _syntax_error(error: yaml.MarkedYAMLError, data: bytes) -> str:
    """It quotes the line, which shows a tab or a no-break space that an editor hides."""
    index = error.problem_mark.line if error.problem_mark else 0
    line = b"".join(data.splitlines()[index : index + 1])[:60].decode(errors="replace")
    cause = ", ".join(filter(None, [error.context, error.problem]))
    return f"line {index + 1}: {cause}" + (f": {line!r}" if line else "")


@dataclass(eq=False)
class _Extent:
    """The values in a node, and the levels of nesting below it, with aliases written out."""

    values: int = 1
    levels: int = 0


def _check_limits(data: bytes, source: str) -> None:
    """Walk the events first: building the document would recurse, and would follow aliases."""
    values = 0
    opened: list[_Extent] = []
    anchored: dict[str | None, _Extent] = {}
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.CollectionEndEvent):
            extent = opened.pop()
        elif isinstance(event, yaml.AliasEvent):
            extent = anchored.get(event.anchor, _Extent())
        elif isinstance(event, yaml.NodeEvent):
            extent = anchored[event.anchor] = _Extent(1 + len(getattr(event, "value", "")) // 64)
        else:
            continue
        values += 0 if isinstance(event, yaml.CollectionEndEvent) else extent.values
        if problem := _excess(event, extent, opened, values):
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise SourceError(source, f"line {line}: {problem}")
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append(extent)
        elif opened:
            opened[-1].values += extent.values
            opened[-1].levels = max(opened[-1].levels, extent.levels + 1)


def _excess(event: yaml.Event, extent: _Extent, opened: list[_Extent], values: int) -> str | None:
    if isinstance(event, yaml.AliasEvent) and extent in opened:
        return f"the alias *{event.anchor} contains itself"
    if (tag := getattr(event, "tag", None)) not in (None, "tag:yaml.org,2002:str"):
        return f"the YAML tag {tag} is not allowed"
    if len(opened) + extent.levels > MAX_NESTING:
        return f"it is nested more than {MAX_NESTING} deep"
    if values > MAX_VALUES:
        return f"it has more than {MAX_VALUES:,} values once its aliases are written out"
    return None


class _Loader(yaml.CSafeLoader):
    source: str

    def table(self, node: yaml.MappingNode) -> Iterator[Entries]:
        table = Entries()
        table.source, table.line = self.source, node.start_mark.line + 1
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        table.repeated = frozenset(key for key, count in keys.items() if count > 1)
        yield table
        table.update(self.construct_mapping(node))

    def number(self, node: yaml.ScalarNode) -> int | float | str:
        """Decimal numbers only: YAML 1.1 would take the range 10:14 for 614, and 010 for 8."""
        try:
            return int(node.value) if node.tag.endswith("int") else float(node.value)
        except ValueError:
            return str(node.value)


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.table)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
