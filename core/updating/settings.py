"""Digests of all that decides a dataset's bytes, beside the source's values."""

import hashlib
import inspect
import json
from pathlib import Path
from typing import Any

import numpy as np

from shardmill.arithmetic.links import Link
from shardmill.basics.errors import ShardmillError
from shardmill.config.imports import import_module
from shardmill.config.model import Config
from shardmill.ops.registry import users_code
from shardmill.planning.frames import in_frames_order
from shardmill.planning.plan import Plan
from shardmill.sources.catalog import Catalog
from shardmill.sources.digests import checksum
from shardmill.store.ragged import Stack
from shardmill.store.schema import MEANING
from shardmill.store.static import Static
from shardmill.store.statistics import Statistics

# Raise it when a release gives other examples for the same config, so that the next build is whole.
_EXAMPLES_VERSION = 1
StaticData = tuple[str, np.ndarray]
# By name: a module's spec, which each import or reload makes anew, and its file as it then was.
_imported: dict[str, tuple[object, bytes]] = {}


def digest(*facts: Any) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.dtype.str, value.shape, checksum(value)
        return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else str(value)

    return hashlib.sha256(json.dumps(facts, default=plain).encode()).hexdigest()[:32]


def of_settings(plan: Plan, has_own_steps: bool) -> dict[str, str]:
    """By names that a message can give. If a draft has statistics, they are borrowed."""
    config = plan.config
    stored = config.stored()
    del stored["output"]["path"]
    stored["output"].pop("keep", None)
    stored["output"]["layout"] = config.output.layout or "windows"
    stored["source"].pop("path", None)  # a list of files may grow; see `has_same_files`
    sections = {name: stored.pop(name) for name in ("source", "output")}
    sections |= {
        f"join.{name}": own | {"path": None} for name, own in stored.pop("join", {}).items()
    }
    settings = {f"{name}.{key}": x for name, own in sections.items() for key, x in own.items()}
    # The order of the channels is that of the variables and the parts, and no other order counts.
    settings |= {key: json.dumps(value, sort_keys=key != "window") for key, value in stored.items()}
    settings |= plan.ops.context.files if plan.ops else {}
    for name in (*config.imports, *config.modules().values()):
        settings[f"the module {name}"] = _code_of(name)
    for call in plan.calls:
        if code := users_code(call.name):
            settings[f"the op {call.name}"] = code
    if plan.statistics:
        settings["the borrowed statistics"] = of_statistics(plan.statistics)
    settings["shardmill's version"] = _EXAMPLES_VERSION
    settings["the pipeline"] = has_own_steps
    return {name: digest(value) for name, value in settings.items()}


def _code_of(name: str) -> bytes:
    """Old code must not build under the new file's digest: no later build would mend that."""
    module = import_module(name, "imports")
    if not (file := inspect.getattr_static(module, "__file__", None)) or not Path(file).is_file():
        return b""
    code = Path(file).read_bytes()
    if name not in _imported or _imported[name][0] is not module.__spec__:
        _imported[name] = module.__spec__, code
    if code != _imported[name][1]:
        raise ShardmillError(
            f"{file}: has changed since this process imported it. Start Python again, or call "
            f"`importlib.reload({name})`."
        )
    return code


def has_same_files(old: dict[str, Any], config: Config) -> bool:
    """Where splits name their own files, `splits` is the setting that has them."""
    new = config.stored()
    pairs = [(x, new.get("join", {}).get(name, x)) for name, x in old.get("join", {}).items()]
    pairs.append((old["source"], new["source"]))
    return all(set(was.get("path", ())) <= set(now.get("path", ())) for was, now in pairs)


def of_statistics(statistics: Statistics | None) -> str:
    return digest(statistics and statistics.stored())


def of_shapes(plan: Plan) -> str:
    """The keys of the examples, and the source's steps. A trajectory's length does not count."""
    catalog, timeline = plan.catalog, plan.catalog.first.timeline
    own = (
        in_frames_order(split, plan.frames[name], catalog.dim)
        if plan.frames and not plan.is_assembled
        else split.schema
        for name, split in plan.splits.items()
    )
    schemas = [
        {
            key: feature.model_dump(exclude={*MEANING, *["offsets"] * (None in feature.shape[:1])})
            for key, feature in schema.items()
        }
        for schema in (*own, *(x.schema for x in plan.frames.values() if not x.source))
    ]
    variables = {
        name: (catalog.step_shape(name), each.dtype.str, str(each.attrs.get("units")))
        for name, each in catalog.first.variables.items()
    }
    clock = timeline.kind, timeline.axis.units, timeline.axis.clock
    # All shards must share this.
    in_pieces = [split.in_pieces for split in plan.stored.values() if not split.source]
    joined = [_of_joined(own, catalog.links[name]) for name, own in catalog.sources.items() if name]
    return digest(schemas, variables, clock, plan.ids.start_bits, plan.patches, in_pieces, *joined)


def _of_joined(catalog: Catalog, link: Link) -> str:
    """Masks are kept by the numbers of boxes, so those must not change."""
    member, alignment = catalog.first, link.alignment
    assert alignment is not None
    variables = {
        name: (member.step_sizes(name), each.dtype.str, str(each.attrs.get("units")))
        for name, each in member.variables.items()
    }
    leads = None if alignment.issued is None else alignment.steps.times
    return digest(variables, link.boxes.starts, leads)


def of_static_file(static: Static) -> str:
    return digest(static.layout, static.arrays)


def of_static_data(catalog: Catalog) -> StaticData:
    """Of what all series share, and a checksum of each series' own."""
    static, dims = catalog.static.dataset, {catalog.dim, catalog.series_dim}
    shared = {str(name): x.values for name, x in static.variables.items() if not dims & set(x.dims)}
    texts = [
        x.values
        for x in static.variables.values()
        if x.dims[:1] == (catalog.series_dim,) and catalog.dim not in x.dims
        if x.dtype.kind in "OSUT"
    ]
    # As lists, because a longer label of a new series widens the type of all.
    labels = [np.array([repr(row) for row in x.tolist()], object) for x in texts]
    own = np.zeros(catalog.series_count, np.int64)
    return digest(shared), _by_series(own, [*catalog.static.per_series.values(), *labels])


def of_what_ops_see(plan: Plan, static_data: StaticData) -> StaticData | None:
    """Without ops, no record depends on static data."""
    if plan.ops is None or plan.defers_ops:
        return None
    shared, own = static_data
    if any(call.name == "context_history" for call in plan.calls):
        # Such an example holds steps from before its window, which its block has not read.
        stacks = plan.ops.context.static.stacks
        own = _by_series(own, [stacks[x] for x in stacks if x.startswith("history/")])
    return shared, own


def _by_series(checksums: np.ndarray, stacks: list[Stack]) -> np.ndarray:
    for values in stacks:
        own = [checksum(np.asarray(values[series])) for series in range(len(checksums))]
        checksums = checksums * 31 + np.array(own, np.int64)
    return checksums
