"""Plans and datasets as text for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardmill.planning.summary import Summary
from shardmill.sizes import format_size
from shardmill.store.folder import Folder
from shardmill.store.manifest import Manifest
from shardmill.store.schema import Feature, Schema
from shardmill.store.versions import Pruned, Version


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _reasons(what: str, counts: Mapping[str, int]) -> Iterator[str]:
    if counts:
        listed = (f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts.items())
        yield f"  {what} left out: {', '.join(listed)}"


def _keys(schema: Schema) -> Iterator[str]:
    width = max(map(len, schema))
    for key, feature in schema.items():
        sizes = zip(feature.dims, feature.shape, strict=True)
        shape = ", ".join(f"{dim}: {'varies' if n is None else n}" for dim, n in sizes)
        yield f"  {key:<{width}}  {feature.dtype:<8} {f'({shape})' if shape else ''}".rstrip()
        if feature.channels:
            more = ", ..." * (len(feature.channels) > 12)
            yield f"  {'':<{width}}  channels: {', '.join(feature.channels[:12])}{more}"


def _split(name: str, examples: int, shards: int, total: int, exact: bool = True) -> str:
    count = f"{'' if exact else 'at most '}{_counted(examples, 'example')}"
    return f"\n{name}: {count} in {_counted(shards, 'shard')}, {format_size(total)}"


def describe_plan(plan: Summary) -> Iterator[str]:
    series = f" in the longest of {plan.series:,} series" * (plan.series > 1)
    yield f"source: {_counted(plan.steps, 'step')} of {plan.step}{series}, {plan.extent}"
    if plan.patches > 1:
        yield f"  {plan.patches:,} patches in each step"
    yield from _reasons("steps", plan.steps_left_out)
    for name, split in plan.splits.items():
        yield _split(name, split.examples, split.shards, split.bytes, split.exact)
        yield from _keys(split.schema)
        yield from _reasons("starts", split.left_out)
        if split.short_trajectories:
            yield f"  trajectories shorter than the window: {split.short_trajectories:,}"
        if not split.exact:
            yield "  the count depends on the data: `missing: drop` may leave out more"
    yield (
        f"\noutput: {format_size(plan.bytes)}, {plan.expansion:.1f} times the decoded source "
        f"({format_size(plan.source_bytes)})"
    )
    layouts = plan.layouts
    frames = format_size(layouts.frames) if layouts.frames else "not with these ops"
    yield (
        f"layout: {plan.layout}; windows {format_size(layouts.windows)}, frames {frames}; "
        f"recommended: {layouts.recommended}"
    )
    yield f"memory: about {format_size(plan.memory_bytes)} for each worker"
    yield from (f"warning: {warning}" for warning in plan.warnings)
    yield {
        "built": "a build would write everything:",
        "updated": f"a build would update it, and write {format_size(plan.bytes_to_write)}:",
        "unchanged": "a build would do nothing: the dataset is unchanged",
    }[plan.status]
    yield from (f"  {reason}" for reason in plan.reasons)


def describe_versions(versions: list[Version]) -> Iterator[str]:
    for each in versions:
        counts = ", ".join(f"{count:,} in {name}" for name, count in each.examples.items())
        yield (
            f"{each.version:>4}  {each.created}  {each.status.replace('_', ' '):<11}  {counts}; "
            f"{format_size(each.bytes)}, of which {format_size(each.new_bytes)} new"
            f"{'  (current)' * (each is versions[-1])}"
        )
        yield from (f"        {reason}" for reason in each.reasons[:3])


def describe_pruned(pruned: Pruned, dry_run: bool) -> Iterator[str]:
    if dry_run:
        yield from pruned.files
    versions = f"{_counted(len(pruned.versions), 'version')}"
    numbers = f" ({', '.join(map(str, pruned.versions))})" * bool(pruned.versions)
    yield (
        f"{'would delete' if dry_run else 'deleted'} {versions}{numbers} and "
        f"{_counted(len(pruned.files), 'file')}, {format_size(pruned.bytes)}"
    )


def dataset_facts(folder: Folder, manifest: Manifest) -> dict[str, Any]:
    """The manifest, with totals in place of the lists of files."""
    splits = {
        name: {
            "examples": split.examples,
            "segments": len(split.segments),
            "shards": len(split.shards),
            "bytes": sum(shard.size for shard in split.shards),
            "left_out": split.left_out,
            "series": split.series,
            "short_trajectories": split.short_trajectories,
            "schema": split.features,
        }
        for name, split in manifest.splits.items()
    }
    facts = manifest.model_dump(
        mode="json", exclude={"splits", "static", "ids", "outline", "history"}
    )
    return {"path": folder.location, **facts, "splits": splits}


def describe_dataset(facts: dict[str, Any]) -> Iterator[str]:
    time = facts["time"]
    yield f"{facts['path']}: version {facts['version']}, built {facts['created']}"
    yield f"  _time: {', '.join(filter(None, (time['units'] or time['kind'], time['calendar'])))}"
    yield f"  layout: {facts['layout']}, in {facts['record_format']}"
    if facts["first_built"] != facts["version"]:
        yield (
            f"  its statistics and permanent mask are as first built, in version "
            f"{facts['first_built']}; `build --full` computes them anew"
        )
    yield from _reasons("steps", facts["steps_left_out"])
    for name, split in facts["splits"].items():
        yield _split(name, split["examples"], split["shards"], split["bytes"])
        if split["segments"] > 1:
            yield f"  in {split['segments']:,} segments, each shuffled on its own"
        yield from _keys(split["schema"])
        yield from _reasons("starts", split["left_out"])
    yield from (f"warning: {warning}" for warning in facts["warnings"])


def as_json(value: Any) -> Any:
    """For `json.dumps`, what it cannot write itself."""
    return value.model_dump(mode="json") if isinstance(value, Feature) else vars(value)
