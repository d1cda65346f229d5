"""Counts, sizes, shapes and the data's own text, as people read them."""

from collections.abc import Mapping


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shape_of(sizes: Mapping[str, int | None]) -> str:
    listed = (f"{dim}: {'varies' if size is None else size}" for dim, size in sizes.items())
    return f"({', '.join(listed)})"


def reasons(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts.items())


def printable(text: str) -> str:
    """On one line, and with no character that a terminal or a parser would act on."""
    return "".join(x if x.isprintable() else " " if x.isspace() else ascii(x)[1:-1] for x in text)


def format_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} PB"
