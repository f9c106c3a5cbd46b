"""Lists of PEs, times and tables, for people."""

from __future__ import annotations

from collections.abc import Iterable

MAX_RUNS = 8


def name_pes(pes: Iterable[int]) -> str:
    """As in "PE 3" and "PEs 0-2, 4"."""
    runs: list[list[int]] = []
    for pe in sorted(set(pes)):
        if runs and runs[-1][1] == pe - 1:
            runs[-1][1] = pe
        else:
            runs.append([pe, pe])
    return name_runs(runs)


def name_other_pes(pes: Iterable[int], n_pes: int) -> str:
    """Those of a world that are not in `pes`, without counting through it."""
    bounds = [-1, *sorted(pes), n_pes]
    return name_runs([[low + 1, high - 1] for low, high in zip(bounds, bounds[1:]) if high - low > 1])


def name_runs(runs: list[list[int]]) -> str:
    text = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs[:MAX_RUNS])
    if more := sum(last - first + 1 for first, last in runs[MAX_RUNS:]):
        text += f" and {more} more"
    return f"PE {text}" if len(runs) == 1 and runs[0][0] == runs[0][1] else f"PEs {text}"


def name_time(nanoseconds: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6)):
        if nanoseconds >= size:
            return f"{nanoseconds / size:,.1f} {unit}"
    return f"{nanoseconds / 1e3:.1f} us"


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)


def table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["".join(cell.rjust(width + 2) for cell, width in zip(row, widths)).rstrip() for row in rows]
