"""Users' ops: plain functions of arrays, which are bound into the graph as they stand."""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from shardmill.basics.errors import ShardmillError
from shardmill.ops.arrays import Namespace, Probe
from shardmill.ops.graph import Level, Node
from shardmill.ops.parser import Call
from shardmill.ops.registry import F, add_users_op, for_each_key
from shardmill.ops.scope import NESTED, Scope
from shardmill.store.schema import is_own


def register_op(
    name: str | Callable[..., Any] | None = None,
    /,
    *,
    per_step: bool = False,
    compiled: bool = True,
) -> Any:
    """Registers an op. Decorate a function that takes the op's arguments and returns the op.

    The op maps one example, a dict of arrays, to a new dict. If it has a second parameter, that
    is the array namespace, with NumPy's names, so that it also runs in TensorFlow:

        @shardmill.register_op
        def wind_speed(outkey="speed"):
            return lambda example, xp: {**example, outkey: xp.hypot(example["u"], example["v"])}

    With `per_step=True` the op maps one array to another, treating each step alone. It then takes
    key=, inkey= and outkey=, and runs before windowing. With `compiled=False` it always gets NumPy
    arrays, which is slower.
    """

    def register(factory: F) -> F:
        importlib.import_module("shardmill.ops.program")  # shardmill's own names come first
        add_users_op(
            name if isinstance(name, str) else factory.__name__,
            factory,
            functools.partial(_bind_step if per_step else _bind_example, factory, compiled),
        )
        return factory

    return register(name) if callable(name) else register


def _required_parameters(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a function written in C, such as one of NumPy's
        return 1
    return sum(x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in parameters)


def _made_by(factory: Callable[..., Any], call: Call, kwargs: dict[str, Any]) -> Callable[..., Any]:
    """The user's op, as a function of the namespace and its one value."""
    function = factory(*call.args, **kwargs)
    if not callable(function):
        raise ShardmillError("a registered function takes the op's arguments, and returns the op.")
    takes_xp = _required_parameters(function) > 1

    def run(xp: Namespace, value: Any) -> Any:
        try:
            return function(value, xp) if takes_xp else function(value)
        except Exception as error:
            reason = str(error).partition("\n")[0]
            message = f"raised {type(error).__name__}: {reason:.300}"
            if isinstance(xp, Probe):  # whoever binds the op adds its place
                raise ShardmillError(f"on made-up values, it {message}") from error
            if type(xp) is not Namespace:
                message += " Use the namespace, or register it with compiled=False."
            raise call.place.error(f"{call.name} {message}") from error

    return run


def _bind_step(factory: Callable[..., Any], compiled: bool, scope: Scope, call: Call) -> None:
    def change(key: str, node: Node, kwargs: dict[str, Any]) -> Node:
        function = _made_by(factory, call, kwargs)
        if node.offsets is not None:
            with np.errstate(all="ignore"):
                shape = np.shape(function(Probe(True), node.made_up(True)))
            if shape[:1] != node.largest[:1]:
                raise ShardmillError(
                    f"it turned `{key}` from {node.largest} into {shape}. A per-step op keeps "
                    "the first axis. Register it without per_step."
                )
        result = scope.derive(
            function, node, per_step=True, scaling=None, nonlinear=True, is_users=True
        )
        if result.shape != node.shape:
            steps = int(node.offsets is not None)
            dims = (*node.dims[:steps], *[""] * (len(result.shape) - steps))
            result = dataclasses.replace(result, dims=dims, offsets=node.offsets, channels=None)
        if compiled:
            return result

        def on_host(xp: Namespace, x: Any) -> Any:
            return xp.in_numpy(lambda values: [function(Namespace(), values)], [x], [result])[0]

        return dataclasses.replace(result, function=on_host, compiles=False)

    for_each_key(scope, call, change, {})


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in flat.items():
        *parents, last = key.split(NESTED)
        inner = result
        for name in parents:
            inner = inner.setdefault(name, {})
        inner[last] = value
    return result


def _flat(example: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(example, Mapping):
        raise ShardmillError(f"it returned {type(example).__name__}. An op returns a dict.")
    for key, value in example.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}{NESTED}")
        else:
            yield f"{prefix}{key}", value


def _bind_example(factory: Callable[..., Any], compiled: bool, scope: Scope, call: Call) -> None:
    function = _made_by(factory, call, call.kwargs)
    seen = {
        key: node
        for key, node in scope.nodes.items()
        if node.level > Level.STATIC or key in call.texts()
    }

    def run(xp: Namespace, *values: Any) -> dict[str, Any]:
        return dict(_flat(function(xp, nested(dict(zip(seen, values, strict=True))))))

    probes = []
    for largest in (False, True):
        given = {key: node.made_up(largest) for key, node in seen.items()}
        with np.errstate(all="ignore"):
            probes.append(run(Probe(largest), *given.values()))
    new = {}
    for key, value in probes[1].items():
        if value is not given.get(key) and not is_own(key):
            if np.asarray(value).dtype.kind == "O":
                raise ShardmillError(f"it returned {type(value).__name__} for `{key}`: no array.")
            old, shapes = seen.get(key), [np.shape(probe[key]) for probe in probes]
            facts: dict[str, Any] = {"dims": ("",) * np.ndim(value)}
            if old and old.largest == shapes[1]:
                facts = {"dims": old.dims, "offsets": old.offsets, "variable": old.variable}
            elif (
                len(like := {(x.dims, x.offsets) for x in seen.values() if x.largest == shapes[1]})
                == 1
            ):
                # Made of keys of this shape, presumably, so later ops may treat it like them.
                facts = dict(zip(("dims", "offsets"), like.pop(), strict=True))
            new[key] = Node(
                Level.EXAMPLE,
                np.asarray(value).dtype,
                shapes[0],
                shapes[1],
                nonlinear=True,
                **facts,
            )

    def run_all(xp: Namespace, *values: Any) -> dict[str, Any]:
        def results(xp: Namespace, *arrays: Any) -> list[Any]:
            example = run(xp, *arrays)
            return [xp.astype(example[key], node.dtype) for key, node in new.items()]

        if compiled:
            return dict(zip(new, results(xp, *values), strict=True))
        found = xp.in_numpy(functools.partial(results, Namespace()), values, list(new.values()))
        return dict(zip(new, found, strict=True))

    inputs = tuple(seen.values())
    plain = not any(node.is_text or None in node.shape for node in (*inputs, *new.values()))
    whole = Node(Level.EXAMPLE, np.dtype(object), (), (), (), run_all, inputs, is_users=True)
    scope.remove([key for key in seen if key not in probes[1]])
    scope.put(
        {
            key: dataclasses.replace(
                node,
                function=lambda xp, results, key=key: results[key],
                inputs=(whole,),
                compiles=compiled and plain,
            )
            for key, node in new.items()
        }
    )
