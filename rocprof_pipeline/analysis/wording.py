"""Times and sizes as people write them."""

_TIME_UNITS = (("s", 10**9), ("ms", 10**6), ("us", 10**3), ("ns", 1))
_SIZE_UNITS = (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("bytes", 1))


def time_unit(nanoseconds: float) -> tuple[str, int]:
    """The name and the length of the unit that suits a time."""
    return next((unit for unit in _TIME_UNITS if abs(nanoseconds) >= unit[1]), _TIME_UNITS[-1])


def time_text(nanoseconds: float) -> str:
    name, length = time_unit(nanoseconds)
    return f"{nanoseconds / length:.4g} {name}"


def size_text(size: float) -> str:
    name, length = next((unit for unit in _SIZE_UNITS if size >= unit[1]), _SIZE_UNITS[-1])
    return f"{size / length:.4g} {name}"


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{count:,.0f} {noun if count == 1 else plural or noun + 's'}"
