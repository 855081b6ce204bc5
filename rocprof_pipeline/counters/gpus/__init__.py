"""All that is known of GPUs: a family is one TOML file beside this one, named after it.

docs/gpus.md describes the fields, which are those of the classes here.
"""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.errors import ProfilerError, nearest
from rocprof_pipeline.tables.status import Status

# The faults that a family's file can name.
ZERO_IN_DEFAULT_POWER_STATE = "zero_in_default_power_state"
WAVES_MISCOUNTED = "waves_miscounted"
HALVED_VGPRS = "halved_vgprs"
BUBBLE_READS_ZERO = "bubble_reads_zero"
TCP_REQUESTS_READ_ZERO = "tcp_requests_read_zero"

# What a product's name has beside its model, in a driver's record or as people type it.
_BRANDING = re.compile(r"\b(amd|instinct|radeon|ai|pro|graphics|oam|vf|tm|a[01])\b|[^a-z0-9]")


@dataclass(frozen=True)
class Block:
    """`axes` are those within one XCC, in sample order, or None where they are not known."""

    registers: int
    axes: Mapping[str, int | str] | None = None
    prefixes: Sequence[str] = ()


@dataclass(frozen=True)
class Resources:
    """What resident waves share. Registers are those of a SIMD, at the first wave size."""

    waves_per_simd: int
    vgprs: int
    vgpr_granule: int
    lds_kib: int
    lds_granule: int
    accumulation_file: bool = False
    sgprs: int | None = None
    most_sgprs: int | None = None
    pooled_cus: int = 1


@dataclass(frozen=True)
class Product:
    """One whole GPU as a process sees it."""

    name: str
    architecture: str
    device_ids: Sequence[int]
    topology: Mapping[str, int]
    clock_mhz: int
    names: Sequence[str] = ()
    memory_gb_s: float | None = None
    memory_source: str = ""
    memory_gib: int | None = None
    memory_bytes_per_clock: int | None = None
    shares_id: bool = False
    shares_host_memory: bool = False

    def has_part(self, cus: float, xccs: float) -> bool:
        """Whether it, or a partition of it, has so many compute units on so many XCCs."""
        all_cus, all_xccs = self.topology["cus"], self.topology["xccs"]
        return cus * all_xccs == all_cus * xccs > 0 and all_xccs % xccs == 0


@dataclass(frozen=True, eq=False)
class Family:
    """Architectures that share their counters."""

    name: str
    architectures: Sequence[str]
    wave_sizes: Sequence[int]
    simds_per_cu: int
    arrays_per_engine: int
    l2_block: str
    l2_line_bytes: int
    read_request_bytes: int
    lds_banks: int
    wave_cycle_step: int
    accumulates: bool
    order_is_proven: bool
    blocks: Mapping[str, Block]
    resources: Resources
    products: Sequence[Product]
    write_request_bytes: int = 64
    same_event: Mapping[str, str] = field(default_factory=dict)
    engines_per_xcc: int | None = None
    l2_channels: int | None = None
    last_level_cache: bool = False
    host_link_gb_s: float | None = None
    telltale: str | None = None
    faults: Sequence[str] = ()
    rates: Sequence[Mapping[str, Any]] = ()
    variants: Sequence[Mapping[str, Any]] = ()
    library: Mapping[str, Any] = field(default_factory=dict)


@cache
def families() -> dict[str, Family]:
    """By name, in the order of their architectures' numbers."""
    found = map(_read, Path(__file__).parent.glob("*.toml"))
    return {f.name: f for f in sorted(found, key=lambda f: target_version(f.architectures[0]))}


@lru_cache(maxsize=256)
def family_of(architecture: str | None) -> Family | None:
    """The family as it is on that architecture, or None if no file lists it."""
    family = next((f for f in families().values() if architecture in f.architectures), None)
    if family is None:
        return None
    for variant in family.variants:
        if architecture in variant["architectures"]:
            merged = {
                "architectures": family.architectures,
                "blocks": {**family.blocks, **_blocks(variant)},
                "resources": replace(family.resources, **variant.get("resources", {})),
            }
            family = replace(family, **{**variant, **merged})
    return family


def has_fault(architecture: str | None, fault: str) -> bool:
    family = family_of(architecture)
    return family is not None and fault in family.faults


def target_version(architecture: str) -> int:
    """The driver's number for an architecture, whose name ends in two hexadecimal digits."""
    major, minor, step = architecture[3:-2], architecture[-2], architecture[-1]
    return int(major) * 10_000 + int(minor, 16) * 100 + int(step, 16)


def products_of(agent: Agent) -> list[Product]:
    """The products that an agent can be, or be part of. Its device ID decides, if it has one."""
    family, stated = family_of(agent.architecture), agent.properties
    xccs, device_id = stated.get("num_xcc", 1), stated.get("device_id")

    def fits(product: Product) -> bool:
        is_alike = product.has_part(stated.get("cu_count", 0), xccs)
        if device_id:
            return device_id in product.device_ids and (is_alike or not product.shares_id)
        return is_alike

    return list(filter(fits, family.products)) if family else []


def top_clock(agent: Agent) -> float | None:
    """The highest clock in MHz. Some drivers state less than the product's boost clock."""
    stated = agent.properties.get("max_engine_clk_fcompute", 0)
    published = [product.clock_mhz for product in products_of(agent)]
    if published and (agent.properties.get("device_id") or len(set(published)) == 1):
        return max(stated, *published)
    return stated or None


def is_name(text: str) -> bool:
    """Whether text is meant as a GPU's name, and not as the path of its description."""
    if Path(text).is_file() or (Path(text).is_dir() and not text.isalnum()):
        return False
    return re.fullmatch(r"[\w ()+:-]+", text.strip()) is not None


def properties_of(gpu: str) -> dict[str, Any]:
    """The properties of a product, or of an architecture's first. Failing that, only its name."""
    name = _model(gpu.partition(":")[0])
    products = [product for family in families().values() for product in family.products]
    named = (p for p in products if name in map(_model, (p.name, *p.names)))
    if found := next(named, None) or next((p for p in products if p.architecture == name), None):
        return {**_properties(found), "product_name": found.name}
    if name.startswith("gfx"):
        return {"name": name}
    names = [product.name for product in products if product.name != product.architecture]
    raise ProfilerError(
        f"No GPU is called {gpu!r}.{nearest(name, names)} Give one of {', '.join(names)}, an "
        f"architecture such as {products[0].architecture}, or the driver's properties.",
        Status.AGENT_NOT_FOUND,
    )


def _model(name: str) -> str:
    return _BRANDING.sub("", name.lower().replace("_", " ")).removeprefix("rx")


def _properties(product: Product) -> dict[str, Any]:
    family, topology = family_of(product.architecture), product.topology
    assert family is not None
    return {
        "name": product.architecture,
        "device_id": product.device_ids[0],
        "num_xcc": topology["xccs"],
        "array_count": topology["arrays"],
        "simd_arrays_per_engine": family.arrays_per_engine,
        "cu_per_simd_array": topology["cus_per_array"],
        "simd_count": topology["cus"] * family.simds_per_cu,
        "simd_per_cu": family.simds_per_cu,
        "wave_front_size": family.wave_sizes[0],
        "max_waves_per_simd": family.resources.waves_per_simd,
        "lds_size_in_kb": family.resources.lds_kib,
        "max_engine_clk_fcompute": product.clock_mhz,
        "gfx_target_version": target_version(product.architecture),
    }


def _read(path: Path) -> Family:
    try:
        stated = tomllib.loads(path.read_text(encoding="utf-8"))
        parts: dict[str, Any] = {
            "blocks": _blocks(stated),
            "resources": Resources(**stated.get("resources", {})),
            "products": [Product(name, **row) for name, row in stated.get("products", {}).items()],
        }
        return Family(path.stem, **(stated | parts))
    except (tomllib.TOMLDecodeError, TypeError) as error:
        raise ProfilerError(f"{path} does not describe a GPU family: {error}.") from error


def _blocks(table: Mapping[str, Any]) -> dict[str, Block]:
    return {name: Block(**block) for name, block in table.get("blocks", {}).items()}
