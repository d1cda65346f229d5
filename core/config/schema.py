"""A JSON Schema of the config, for editors. It allows each spelling that the model takes."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from shardmill.config.model import Config

Schema = dict[str, Any]
_SWITCH: Schema = {"enum": [True, False, "true", "false", "yes", "no", "on", "off"]}
_TEXT: Schema = {"type": "string"}
_RANGES: Schema = {"type": "array", "items": {"$ref": "#/$defs/Range"}}
# The shorter ways to write a section or a key.
_SHORTHANDS: dict[str, Schema] = {
    "Config.imports": _TEXT,
    "Config.preprocess": {"type": "array", "items": _TEXT},
    "Missing": {"enum": ["keep", "fail", "drop"]},
    "Missing.drop": {"const": True},
    "Patches.wrap": _TEXT,
    "Shuffle": _SWITCH,
    "Split": _RANGES,
    "Statistics": _SWITCH,
    "Statistics.per": _TEXT,
}
_BOUNDS = {"from": "The first label, included.", "to": "The last label, included."}
_RANGE = {
    "from": "The first time, included.",
    "to": "The last time, included. A partial date is its whole period.",
    "series": "For each series dimension, or `trajectory`, the labels to take.",
}
_MEANINGS: dict[str, dict[str, str]] = {
    "Config": {
        "source": "What to read.",
        "window": "Which steps an example holds. Counts of steps also take durations such as 24h.",
        "splits": "Named sets of examples. The default is `train`, of the whole source.",
        "missing": "What to do with missing values: keep, fail, drop, or a mapping.",
        "patches": "Cuts each step in space.",
        "statistics": "Means, deviations and extremes to store: `true`, or a mapping.",
        "preprocess": "Ops, such as \"normalize | cast('float16')\".",
        "imports": "Modules that register your own ops.",
        "shuffle": "`false` keeps time order.",
        "output": "What to write.",
        "execution": "How workers run. It changes no byte of the shards.",
        "beam": "Any Beam pipeline option, without its dashes.",
    },
    "Source": {
        "path": "A path, URL or glob, or a list of them.",
        "variables": "The variables to take. The default is all that can be stored.",
        "select": "For each dimension: a label, a list of labels, or {from, to}.",
        "sample_dim": "The dimension that windows run along.",
        "series_dims": "Dimensions whose every index is a series of its own.",
        "step": "The time between steps. The default is the median difference.",
        "duplicates": "What to do with a repeated time.",
        "group": "A Zarr or HDF5 group.",
        "trajectories": "Makes each file, group or record a series with its own sizes.",
        "prepare": "module:function, from one lazy Dataset to another.",
        "storage_options": "Passed to fsspec, and never stored.",
    },
    "Between": _BOUNDS,
    "Window": {
        "size": "Steps in an example, or `all`.",
        "shift": "Steps between the starts of examples.",
        "stride": "Steps between the steps of an example.",
        "offset": "Steps before the first start of each range.",
        "at": "Explicit starts, as dates or positions.",
        "parts": "Named parts, such as inputs and targets, in place of size and stride.",
    },
    "Part": {
        "offsets": "Steps from the reference time: a list, or {from, to, stride}.",
        "variables": "The part's variables. The default is all with a time axis.",
    },
    "OffsetRange": {
        "from": "The first offset.",
        "to": "The last offset, included.",
        "stride": "Steps between offsets.",
    },
    "Range": _RANGE,
    "Split": _RANGE
    | {
        "path": "The split's own files.",
        "ranges": "Several ranges, in place of from and to.",
        "window": "Keys that override the top-level window.",
        "shuffle": "Overrides the top-level shuffle.",
    },
    "Shuffle": {"seed": "Of the permutation."},
    "Missing": {
        "fail": "Stops the build.",
        "drop": "Leaves out examples with a missing value in these keys.",
        "fill": "Replaces NaN by a number, or by `mean`.",
    },
    "Patches": {
        "size": "Cells in a patch, by dimension.",
        "shift": "Cells between the starts of patches. The default is the size.",
        "edge": "What to do where patches do not end at the edge.",
        "wrap": "Periodic dimensions.",
    },
    "Statistics": {
        "split": "The split whose steps are counted.",
        "per": "The dimensions that are kept. The default is the vertical one.",
        "weights": "Weights means and deviations by the cosine of latitude.",
        "lag": "Steps between the two values of a difference.",
        "differences": "2 adds the moments of second differences.",
        "period": "By variable, the sides of its periodic box.",
        "from": "A dataset whose statistics are taken instead.",
    },
    "Output": {
        "path": "A new or empty folder, or a dataset, which gains a version.",
        "format": "The shards' file format.",
        "compression": "Compresses each array alone.",
        "layout": "`windows` stores each example whole, and `frames` each step once.",
        "shards": "Shards in each split.",
        "shard_size": "The size to aim for. The default is 256MB.",
        "max_record_size": "A larger example spans several records.",
        "keep": "How many versions to keep. The default is all.",
    },
    "Execution": {
        "block_size": "The decoded size of one read, which sets memory use.",
        "device": "Where the kernel runs.",
        "accelerator": "The kernel's GPU on Dataflow, such as nvidia-l4.",
        "transport": "How records reach their shards.",
        "threads": "Threads in each worker. The default is its cores.",
    },
}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> Schema:
        inner, default = self.generate_inner(schema["schema"]), schema.get("default")
        return inner | {"default": default} if isinstance(default, str | int) else inner

    def nullable_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])

    def tagged_union_schema(self, schema: Any) -> Schema:
        return {"anyOf": [self.generate_inner(each) for each in schema["choices"].values()]}


def json_schema() -> Schema:
    """It checks names and types. What depends on other keys or on the source is left to `plan`."""
    root = Config.model_json_schema(schema_generator=_Generator)
    sections = {name: _section(name, each) for name, each in root.pop("$defs").items()}
    # Splits may name all the files.
    root["required"].remove("source")
    about = {"$schema": _Generator.schema_dialect, "title": "shardmill config"}
    return about | _section("Config", root) | {"$defs": sections}


def _section(name: str, schema: Schema) -> Schema:
    required, properties = schema.get("required", []), {}
    for key, own in schema["properties"].items():
        about = {"description": _MEANINGS[name][key]}
        about |= {"default": own.pop("default")} if "default" in own else {}
        others = [_SHORTHANDS.get(f"{name}.{key}"), key not in required and {"type": "null"}]
        properties[key] = about | _any_of(own, *filter(None, others))
    mapping = {"type": "object", "properties": properties, "additionalProperties": False}
    mapping |= {"required": required} if required else {}
    others = [_SHORTHANDS.get(name), name == "Split" and {"type": "null"}]
    return _any_of(mapping, *filter(None, others))


def _any_of(first: Schema, *others: Any) -> Schema:
    return {"anyOf": [*first.get("anyOf", [first]), *others]} if others else first
