"""Reduces the rounds to medians, and lays them out as a table."""

import dataclasses
from collections.abc import Mapping, Sequence
from statistics import median

from rich.table import Table

from benchmarks.process import Measurement


@dataclasses.dataclass(frozen=True)
class Summary:
    """One contender's median times, its highest peak, and its time over each contender's."""

    seconds: float
    import_seconds: float
    peak_bytes: int
    time_over: dict[str, float]
    rounds: Sequence[Measurement]


def summarize(runs: Mapping[str, Sequence[Measurement]]) -> dict[str, Summary]:
    """Takes ratios within each round, so that a drift in the machine's speed cancels."""
    return {
        name: Summary(
            seconds=median(run.seconds for run in rounds),
            import_seconds=median(run.import_seconds for run in rounds),
            peak_bytes=max(run.peak_bytes for run in rounds),
            time_over={
                other: median(a.seconds / b.seconds for a, b in zip(rounds, theirs, strict=True))
                for other, theirs in runs.items()
            },
            rounds=rounds,
        )
        for name, rounds in runs.items()
    }


def table(title: str, summaries: Mapping[str, Summary]) -> Table:
    result = Table("", title=title, box=None)
    for heading in ("time s", "imports s", "peak GB", *(f"time /\n{name}" for name in summaries)):
        result.add_column(heading, justify="right")
    for name, row in summaries.items():
        figures = (row.seconds, row.import_seconds, row.peak_bytes / 1e9, *row.time_over.values())
        result.add_row(name, *(f"{figure:.2f}" for figure in figures))
    return result
