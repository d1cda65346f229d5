"""The inputs of a later step of an autoregressive rollout."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardmill.basics.errors import ShardmillError
from shardmill.ops.arrays import NUMPY, Namespace
from shardmill.reading.fields import Field, Fields
from shardmill.reading.units import as_array, no_way_back
from shardmill.reading.views import View


def next_inputs(
    view: View, predictions: Mapping[str, Any], batch: Mapping[str, Any]
) -> dict[str, Any]:
    if not (isinstance(batch, Mapping) and len(getattr(batch.get("_time"), "shape", ())) == 1):
        raise ShardmillError("next_inputs: give the predictions, and then their whole batch.")
    if not isinstance(predictions, Mapping):
        raise ShardmillError("next_inputs: give predictions by key, as in {'targets/t2m': values}.")
    xp = _namespace_of(next(iter(predictions.values()), None))
    if xp is NUMPY:
        predictions, batch = ({k: as_array(x) for k, x in y.items()} for y in (predictions, batch))
    fields = Fields(view, batch, xp, "next_inputs")
    predicted = fields.predicted(predictions, has_all_steps=False)
    first, names = min(min(x.offsets) for x in predicted), {x.name for x in predicted}
    inputs = {
        key: max(feature.offsets)
        for key, feature in view.schema.items()
        if key in batch and feature.offsets and max(feature.offsets) < first
    }
    if not inputs:
        raise fields.error("no key of the batch ends before the predictions begin, as inputs do.")
    fed = [inputs[x.key] for x in fields.known if x.key in inputs and x.name in names]
    shift = min(max(x.offsets) for x in predicted) - max(fed or inputs.values())
    # What the batch holds of a predicted variable's future is the truth, which no model may see.
    sources = predicted + [x for x in fields.known if x.key in inputs or x.name not in names]
    results = {}
    for key in inputs:
        if not (own := [x for x in fields.known if x.key == key]):
            raise no_way_back("next_inputs", key)
        parts = [_moved(fields, field, sources, shift) for field in own]
        if "_inside" in batch:
            inside = batch["_inside"]
            parts = [_with_padding(view, *pair, inside) for pair in zip(own, parts, strict=True)]
        results[key] = xp.concatenate(parts, -1) if len(parts) > 1 else parts[0]
    return results


def _namespace_of(array: Any) -> Namespace:
    library = type(array).__module__.partition(".")[0]
    if hasattr(array, "detach"):
        from shardmill.reading.adapters.torch_arrays import TorchNamespace

        return TorchNamespace(array.device)
    if library == "tensorflow":
        from shardmill.windowing.tf_arrays import TensorFlowNamespace

        return TensorFlowNamespace()
    return NUMPY


def _with_padding(view: View, field: Field, moved: Any, inside: Any) -> Any:
    """Past a patch's edge, a model has only ever seen the input's own padding."""
    xp, dims, own = field.xp, view.schema["_inside"].dims, field.feature.dims
    # A build clears all channels there. A reader's ops spread a variable that lacks the dimension.
    is_built = field.key in view.stored[0].reader.entry.features
    padded = own if is_built else () if field.is_forcing else field.content.dims
    if not (shared := [dim for dim in own if dim in dims and dim in padded]):
        return moved
    rest = [dim for dim in dims if dim not in shared]
    inside = xp.constant(inside) if isinstance(inside, np.ndarray) else inside
    inside = xp.transpose(inside, [0, *(1 + dims.index(dim) for dim in shared + rest)])
    inside = inside[..., *[0] * len(rest)]  # a patch's first cell is never padding
    inside = inside[:, *(slice(None) if dim in shared else None for dim in own)]
    return xp.where(inside, moved, field.channels if field.feature.channels else field.whole)


def _moved(fields: Fields, field: Field, sources: list[Field], shift: float) -> Any:
    """Its part of its key, `shift` steps later."""
    if not field.content.has_steps:
        return field.channels
    if field.content.between is not None:
        raise fields.error(f"`{field.key}` holds increments. Only the targets may.")
    xp, dtype = field.xp, field.feature.numpy_dtype
    precise = np.dtype(np.float32) if "float16" in dtype.name else np.result_type(dtype, np.float32)
    alike = [each for each in sources if each.is_like(field)]
    alike.sort(key=lambda each: each.content.name != field.content.name)
    places: dict[float, tuple[Field, int]] = {}
    for each in reversed(alike):
        places |= {round(offset, 6): (each, n) for n, offset in enumerate(each.offsets)}
    wanted = [round(offset + shift, 6) for offset in field.offsets]
    for lacking in (x for x in wanted if x not in places):
        raise fields.error(
            f"`{field.key}` now needs `{field.content.name}` at the offset {lacking:g}, and "
            "neither the predictions nor the batch have it. Predict it there or, if it is a "
            "forcing, put it in a part with the targets' offsets, and treat it alike in both."
        )
    values = functools.cache(lambda source: fields.added_up(source, *field.units, precise))
    steps = []
    for (source, _), run in itertools.groupby(
        enumerate(map(places.__getitem__, wanted)), lambda x: (x[1][0], x[1][1] - x[0])
    ):
        own = [n for _, (_, n) in run]
        steps.append(values(source)[:, own[0] : own[-1] + 1])
    joined = xp.concatenate(steps, 1)
    return field.stacked(xp.astype(xp.round(joined) if dtype.kind in "biu" else joined, dtype))
