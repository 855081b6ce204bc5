"""Names and numbers, cut to fit a chart or a table."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import dropwhile, zip_longest

import polars as pl

from rocprof_pipeline.assembly.dispatches import short_name

LABEL_LENGTH = 60
NONE = "(none)"

_BRIEF = 44
_MOST_DIFFERENCES = 3
_LEAST_STEM = 14
# A Tensile kernel's name has its layout, its types and its tile, and then some hundred settings.
_TENSILE = re.compile(r"((?:Custom_)?Cijk_[A-Za-z]+_[A-Za-z]+_[^_]+)\w*?(_MT\d+x\d+x\d+)")
# PyTorch runs most operators through a few kernels, and a functor deep in the name tells which.
_PYTORCH = re.compile(r"(void )?at::native::|_ZN2at6native")
_TYPE = re.compile(
    r"float|double|bool|char|short|int|long|Half|BFloat16|Float8\w+|complex|__half|__hip_bfloat16"
)
_NO_FUNCTOR = re.compile(
    r"\d.*|\w*(Unary|Binary|Ternary|Pointwise)\w*Functor|gpu_kernel_impl\w*|ReduceOp|func_wrapper_t"
    r"|Tensor\w*|\w*(Metadata|OffsetCalculator)|(Load|Store)With\w+|[Aa]rray|lambda|operator"
    r"|const|(un)?signed|true|false|void|at|native|c10|std|detail|binary_internal|_GLOBAL__N_1"
)
_NAMESPACE = re.compile(r"\(anonymous namespace\)::|\b\w+::")
_MANGLED_PART = re.compile(r"L[a-z](n?\d+)E|[ST][0-9A-Z]*_|(\d{1,4})|DF16.|.")
_MANGLED_TYPES = {"f": "float", "d": "double", "i": "int", "l": "long", "b": "bool"}
_MANGLED_TYPES |= {"DF16_": "Half", "DF16b": "BFloat16"}


def cut(text: pl.Expr, length: int = _BRIEF) -> pl.Expr:
    """Leaves out the middle, since names tend to differ at the end."""
    tail = length // 2
    shortened = text.str.head(length - tail - 3) + "..." + text.str.tail(tail)
    return pl.when(text.str.len_chars() > length).then(shortened).otherwise(text)


class Labels:
    """One label for each of these kernels, the same in every table."""

    def __init__(self, kernels: pl.LazyFrame) -> None:
        self._kernels = kernels

    @cached_property
    def _labels(self) -> dict[str, str]:
        return labels(self._kernels.select("kernel_name").drop_nulls().collect().to_series())

    @cached_property
    def names(self) -> dict[str, str]:
        """The full name of each label."""
        return {label: name for name, label in self._labels.items()}

    def label(self, name: str | None) -> str:
        return NONE if name is None else self._labels.get(name) or cut_text(name, LABEL_LENGTH)

    def of(self, frame: pl.DataFrame) -> pl.DataFrame:
        """With a column `kernel` of labels in place of `kernel_name`, if it has that."""
        if "kernel_name" not in frame.columns:
            return frame
        shown = pl.Series(
            [name and self.label(name) for name in frame["kernel_name"]], dtype=pl.String
        )
        return frame.with_columns(kernel_name=shown).rename({"kernel_name": "kernel"})


def labelled(frame: pl.DataFrame, column: str, kernels: pl.LazyFrame | None = None) -> pl.DataFrame:
    """Adds a `label` for the names in `column`. A kernel is told from all `kernels`, so that it
    has one label in every table and chart."""
    names, are_kernels = frame[column].drop_nulls(), column == "kernel_name"
    if are_kernels and kernels is not None:
        names = pl.concat([names, kernels.select(column).drop_nulls().collect().to_series()])
    found = labels(names.unique(), are_kernels)
    return frame.with_columns(
        label=pl.Series([found.get(name, NONE) for name in frame[column]], dtype=pl.String)
    )


def labels(names: Iterable[str], are_kernels: bool = True, whole: int = 0) -> dict[str, str]:
    """A label of at most `LABEL_LENGTH` for each name, and never the same for two.

    Labels that would be equal get the first words in which their names differ and, failing that,
    a number. Names no longer than `whole` stay as they are.
    """
    made = [_Label(name, name) for name in sorted(set(names))]
    for label in made:
        if are_kernels and len(label.name) > whole:
            label.shorten()
    for alike in _clashes(made):
        if all(label.with_arguments for label in alike):
            for label in alike:
                label.stem, label.details = label.with_arguments, []
    for _ in range(_MOST_DIFFERENCES):
        for alike in _clashes(made):
            columns = zip_longest(*(label.words for label in alike), fillvalue="")
            differing = next((words for words in columns if len(set(words)) > 1), ())
            for label, word in zip(alike, differing, strict=False):
                label.details += [word] * (word not in ("", *label.details))
    for alike in _clashes(made):
        for number, label in enumerate(alike, 1):
            label.number = f" #{number}"
    return {label.name: label.text() for label in made}


@dataclass
class _Label:
    name: str
    stem: str
    details: list[str] = field(default_factory=list)
    number: str = ""
    with_arguments: str = ""

    def shorten(self) -> None:
        name = self.name
        if tensile := _TENSILE.match(name):
            self.stem = "".join(tensile.groups())
        # A name that is short already may be no C++ name at all, and is left as it is.
        elif len(name) > _BRIEF or re.fullmatch(r"\w.*\(.*\)", name):
            self.stem = short_name(name) or name
            arguments = re.match(r"[^<]*(<.*>)\s*\(", name)
            if _PYTORCH.match(name):
                self.details = self._functor_and_type()
            if arguments and not self.details and len(self.stem + arguments[1]) <= LABEL_LENGTH:
                self.with_arguments = self.stem + arguments[1]

    def _functor_and_type(self) -> list[str]:
        if not re.search("elementwise|reduce_kernel|multi_tensor_apply", self.stem):
            return []
        words = self.words[self.words.index(self.stem) + 1 :] if self.stem in self.words else []
        types = [word for word in words if _TYPE.fullmatch(word)]
        functors = [w for w in words if not (w in types or _NO_FUNCTOR.fullmatch(w))]
        if not functors:
            return []
        # The kernel's own arguments, and those of a MulFunctor, can be wider than the data.
        inner = dropwhile(lambda word: word in types or word[0].isdigit(), words)
        return [functors[0], *[word for word in inner if word in types][:1]]

    @cached_property
    def words(self) -> list[str]:
        if self.name.startswith("_Z"):
            return _mangled_words(self.name)
        if "(" in self.name or "<" in self.name:
            return re.findall(r"-?\w+", _NAMESPACE.sub("", self.name))
        return re.findall(r"[^\W_]+", self.name)

    def text(self) -> str:
        room = LABEL_LENGTH - len(self.number)
        details = f"<{', '.join(self.details)}>" if self.details else ""
        details = cut_text(details, room - min(len(self.stem), _LEAST_STEM))
        stem, room = self.stem, room - len(details)
        if len(stem) > room:
            stem = cut_text(stem, room) if stem == self.name else f"{stem[: room - 3]}..."
        return stem + details + self.number


def _clashes(made: list[_Label]) -> list[list[_Label]]:
    by_text = defaultdict(list)
    for label in made:
        by_text[label.text()].append(label)
    return [alike for alike in by_text.values() if len(alike) > 1]


def _mangled_words(symbol: str) -> list[str]:
    """Its identifiers, numbers and plain types. Not all of the grammar is needed to find them."""
    words, position = [], 0
    while part := _MANGLED_PART.match(symbol, position):
        position = part.end() + int(part[2] or 0)
        words.append(part[1] or symbol[part.end() : position] or _MANGLED_TYPES.get(part[0], ""))
    return list(filter(None, words))


def cut_text(text: str, length: int) -> str:
    tail = (length - 3) // 2
    return text if len(text) <= length else f"{text[: length - 3 - tail]}...{text[-tail:]}"
