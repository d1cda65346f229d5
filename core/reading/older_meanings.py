"""What the keys of the first release's datasets hold, from their names and the config's ops."""

import copy
import itertools
from collections.abc import Iterator

from shardmill.basics.errors import ShardmillError
from shardmill.ops.grids import channel_label
from shardmill.ops.parser import Call, parse
from shardmill.reading.views import StoredView
from shardmill.store.schema import Content, Feature, Offsets, Schema
from shardmill.store.static import Static

# After these alone, a plain `difference` takes just the source's variables in `targets`.
_PLAIN = {"cast", "clip", "coarsen", "drop", "fill_nan", "keep", "normalize", "stack_channels"}


def with_meanings(view: StoredView) -> StoredView:
    stored = view.manifest.splits[view.reader.name].features
    calls = parse(view.manifest.config.get("preprocess"), "preprocess")
    names = [call.name for call in calls]
    if not {"difference", "stack_channels"}.intersection(names) or any(
        each.contents or each.between is not None for each in stored.values()
    ):
        return view
    between, reader = _between(calls, stored), copy.copy(view.reader)
    features = {}
    for key, feature in reader.entry.features.items():
        own = between if key.startswith("targets/") and feature.changed_units else None
        contents = tuple(_contents(feature, reader.version.static, own)) if feature.channels else ()
        own = own if feature.variable else None
        features[key] = feature.model_copy(update={"between": own, "contents": contents})
    reader.entry = reader.entry.model_copy(update={"features": features})
    return StoredView(reader, view.calls)


def _unclear() -> ShardmillError:
    return ShardmillError(
        "An earlier release built this dataset, and did not store what its ops made of the "
        "variables. Build it again with --full."
    )


def _between(calls: list[Call], schema: Schema) -> Offsets | None:
    if not (places := [n for n, call in enumerate(calls) if call.name == "difference"]):
        return None
    call, earlier = calls[places[0]], {each.name for each in calls[: places[0]]}
    parts = {key.partition("/")[0]: x.offsets for key, x in schema.items() if x.offsets}
    is_plain = len(places) == 1 and not call.args and call.kwargs.keys() <= {"scale"}
    if not (is_plain and earlier <= _PLAIN and parts.keys() >= {"inputs", "targets"}):
        raise _unclear()
    return parts["inputs"][-1], *parts["targets"]


def _contents(feature: Feature, static: Static, between: Offsets | None) -> Iterator[Content]:
    """A channel is named for a variable, with a label if one dimension is folded, or for an op."""
    stored, variables = static.layout["variables"], static.layout["variable_attrs"]
    labels = {
        dim: list(map(channel_label, static.arrays[x["array"]].tolist()))
        for dim, x in stored.items()
        if x["dims"] == [dim] and dim not in feature.dims
    }

    def name_of(channel: str) -> str:
        owners = (name for name in variables if f"{channel}_".startswith(f"{name}_"))
        return channel if channel.startswith("time_of_") else max(owners, key=len, default="")

    for name, channels in itertools.groupby(feature.channels or (), name_of):
        own = [channel[len(name) + 1 :] for channel in channels]
        folded = {dim: len(own) for dim in labels if labels[dim] == own}
        if not name or len(folded) != (own != [""]):
            raise _unclear()
        is_timed = name in variables and name not in stored
        yield Content(
            name=name,
            variable=name if name in variables else None,
            dims=(*folded, *feature.dims[1:-1]),
            folded=folded,
            has_steps=name not in stored,
            between=between if is_timed else None,
        )
