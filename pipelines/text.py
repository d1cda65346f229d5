"""Plans and datasets as lines and tables for a terminal."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from shardmill.basics.text import counted, format_size, reasons, shape_of
from shardmill.reading import tables
from shardmill.store.folders import Folder
from shardmill.store.manifest import Manifest
from shardmill.store.results import BuildResult
from shardmill.store.schema import Feature, Schema
from shardmill.store.versions import Pruned, Version

if TYPE_CHECKING:  # it loads xarray, which `inspect` and `verify` do without
    from shardmill.planning.summary import JoinedSummary, Summary

Lines = Iterator[str | tables.Table]


def _tables(splits: Mapping[str, tables.SplitRow], schemas: Mapping[str, Schema]) -> Lines:
    for table in (tables.of_splits(splits), *tables.of_keys(schemas)):
        yield from ("", table)


def _steps_left_out(counts: Mapping[str, int]) -> Iterable[str]:
    return [f"steps left out: {reasons(counts)}"] * bool(counts)


def _steps(source: "Summary | JoinedSummary") -> str:
    return f"{counted(source.steps, 'step')} of {source.step}, {source.extent}"


def _as_read(source: "Summary | JoinedSummary") -> Lines:
    yield from [f"time: {source.time}"] * bool(source.steps)
    yield from _steps_left_out(source.steps_left_out)
    for why in dict.fromkeys(source.variables_left_out.values()):
        names = [name for name, own in source.variables_left_out.items() if own == why]
        yield f"left out: {', '.join(names)}, as {why}"
    read = [
        [name, x.time or "static", x.units, x.packing, x.missing, x.resample]
        for name, x in source.variables.items()
    ]
    headings = ["variable", "time", "units", "packing", "missing", "resample"]
    yield from ("", tables.Table(headings, read).filled()) if read else ()


def describe_plan(plan: "Summary") -> Lines:
    series = f"{plan.series:,} series of up to " * (plan.series > 1)
    yield f"source: {series}{_steps(plan)}"
    if plan.patches > 1:
        yield f"patches: {plan.patches:,} in each step"
    yield from _as_read(plan)
    for name, own in plan.joined.items():
        facts = [
            f"{_steps(own)}; align: {own.align}" if own.steps else "static",
            f"around: {shape_of(own.around)}" if own.around else "",
            own.interpolate and f"interpolate: {own.interpolate}",
        ]
        yield from ("", f"join.{name}: {'; '.join(filter(None, facts))}")
        yield from _as_read(own)
    rows = {
        name: tables.SplitRow(
            x.examples, x.shards, x.bytes, x.left_out, x.short_trajectories, x.exact
        )
        for name, x in plan.splits.items()
    }
    yield from _tables(rows, {name: split.schema for name, split in plan.splits.items()})
    yield ""
    yield (
        f"output: {format_size(plan.bytes)}, {plan.expansion:.1f} times the decoded source "
        f"({format_size(plan.source_bytes)})"
    )
    layouts = plan.layouts
    frames = format_size(layouts.frames)
    yield (
        f"layout: {plan.layout} (windows {format_size(layouts.windows)}, frames {frames}; "
        f"recommended: {layouts.recommended})"
    )
    yield f"memory: about {format_size(plan.memory_bytes)} for each worker"
    if (shuffle := plan.shuffle).levels > 1:
        yield (
            f"shuffle: {shuffle.levels} levels, {format_size(shuffle.bytes)} in about "
            f"{shuffle.parcels:,} parcels"
        )
    if not all(split.exact for split in plan.splits.values()):
        yield "counts: `missing: drop` may lower them, once a build has read the values"
    yield from (f"warning: {warning}" for warning in plan.warnings)
    yield {
        "built": "status: a build would write everything",
        "updated": f"status: a build would update it, and write {format_size(plan.bytes_to_write)}",
        "unchanged": "status: a build would do nothing, as the dataset is unchanged",
    }[plan.status]
    yield from (f"  {reason}" for reason in plan.reasons)


def _by_split(examples: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} in {name}" for name, count in examples.items())


def describe_result(result: BuildResult) -> Iterator[str]:
    if result.version is None:
        yield {
            "submitted": f"submitted job {result.job_id}: {result.link}",
            "template": f"wrote the template {result.link}",
            "checked": "checked the job, and submitted nothing",
        }[result.status]
        return
    status = "unchanged:" if result.status == "unchanged" else result.status
    counts = _by_split(result.examples)
    yield f"{status} version {result.version} of {result.path}; examples: {counts}"
    yield from (f"  {reason}" for reason in result.reasons[:10] if result.version > 1)


def describe_versions(versions: list[Version]) -> Iterator[str]:
    for each in versions:
        counts = _by_split(each.examples)
        yield (
            f"{each.version:>4}  {each.created}  {each.status.replace('_', ' '):<11}  {counts}; "
            f"{format_size(each.bytes)}, of which {format_size(each.new_bytes)} new"
            f"{'  (current)' * (each is versions[-1])}"
        )
        yield from (f"        {reason}" for reason in each.reasons[:3] if each.version > 1)


def describe_pruned(pruned: Pruned, dry_run: bool) -> Iterator[str]:
    if dry_run:
        yield from pruned.files
    versions = f"{counted(len(pruned.versions), 'version')}"
    numbers = f" ({', '.join(map(str, pruned.versions))})" * bool(pruned.versions)
    yield (
        f"{'would delete' if dry_run else 'deleted'} {versions}{numbers} and "
        f"{counted(len(pruned.files), 'file')}, {format_size(pruned.bytes)}"
    )


def dataset_facts(folder: Folder, manifest: Manifest) -> dict[str, Any]:
    """The manifest, with totals in place of the lists of files."""
    splits = {
        name: {
            "examples": split.examples,
            "segments": len(split.segments),
            "shards": len(shards := tables.shards_of(manifest, name)),
            "bytes": sum(shard.size for shard in shards),
            "left_out": split.left_out,
            "series": split.series,
            "short_trajectories": split.short_trajectories,
            "schema": split.features,
        }
        for name, split in manifest.splits.items()
    }
    facts = manifest.model_dump(
        mode="json", exclude={"splits", "joined", "static", "deferred", "ids", "outline", "history"}
    )
    return {"path": folder.location, **facts, "splits": splits}


def describe_dataset(folder: Folder, manifest: Manifest) -> Lines:
    time, splits = manifest.time, manifest.splits
    yield f"dataset: {folder.location}"
    yield f"version: {manifest.version}, {manifest.status.replace('_', ' ')} {manifest.created}"
    stored = filter(None, (manifest.layout, manifest.record_format, manifest.compression))
    yield f"layout: {', '.join(stored)}"
    plain = (
        f"the step's position along `{time.dim}`" if time.kind == "position" else f"`{time.dim}`"
    )
    yield f"_time: {', '.join(filter(None, (time.units or plain, time.calendar)))}"
    yield from (f"snapshot: {own} of {path}" for path, own in manifest.snapshots.items())
    if preprocess := manifest.config.get("preprocess"):
        yield f"preprocess: {preprocess}"
    if manifest.first_built != manifest.version:
        yield (
            f"statistics and mask: as first built, in version {manifest.first_built}; "
            "`build --full` computes them anew"
        )
    yield from _steps_left_out(manifest.steps_left_out)
    if (sources := tables.of_sources(manifest)).rows:
        yield from ("", sources)
    rows = {x: tables.SplitRow.of(own, tables.shards_of(manifest, x)) for x, own in splits.items()}
    yield from _tables(rows, {name: split.features for name, split in splits.items()})
    yield from [""] * bool(manifest.warnings)
    yield from (f"warning: {warning}" for warning in manifest.warnings)


def as_json(value: Any) -> Any:
    """For `json.dumps`, what it cannot write itself."""
    return value.model_dump(mode="json") if isinstance(value, Feature) else vars(value)
