"""The ops by name: shardmill's own, and those that users register."""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import pydantic

from shardmill.errors import ShardmillError, suggest
from shardmill.ops.arrays import Namespace, Probe
from shardmill.ops.graph import Level, Node
from shardmill.ops.parser import Call
from shardmill.ops.scope import NESTED, OWN_KEYS, Keys, Scope

F = TypeVar("F", bound=Callable[..., Any])
_OPS: dict[str, Callable[[Scope, Call], None]] = {}
_OWN_OPS: set[str] = set()
_checked = pydantic.validate_call(config=pydantic.ConfigDict(arbitrary_types_allowed=True))


def bind(scope: Scope, call: Call) -> None:
    """Applies an op to the scope. Whatever is wrong is reported at its place in the text."""
    if call.name not in _OPS:
        raise call.place.error(f"there is no op {call.name!r}. {suggest(call.name, sorted(_OPS))}")
    try:
        _OPS[call.name](scope, call)
    except ShardmillError as error:
        raise call.place.error(f"{call.name}: {error}") from None
    except Exception as error:  # NumPy's, on shapes that do not fit, or a user's op's
        raise call.place.error(f"{call.name}: {type(error).__name__}: {error}") from error


def _call(function: Callable[..., Any], given: list[Any], args: Any, kwargs: Any) -> Any:
    """Calls with the text's arguments after `given`, checked against the annotations."""
    signature = inspect.signature(function)
    names = list(signature.parameters)[len(given) :]
    try:
        signature.bind(*given, *args, **kwargs)
        return _checked(function)(*given, *args, **kwargs)
    except TypeError as error:
        if "argument" not in str(error):
            raise
        raise ShardmillError(f"{error}. It takes: {', '.join(names) or 'no argument'}.") from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        name = first["loc"][0]
        if isinstance(name, int):
            name = names[min(name - len(given), len(names) - 1)]
        problem = first["msg"].removeprefix("Input ").removeprefix("Value error, ")
        raise ShardmillError(f"{name} {problem}, not {first['input']!r}.") from None


def op(function: F) -> F:
    """Registers one of shardmill's ops: a function of the scope and the text's arguments."""
    _OPS[function.__name__] = lambda scope, call: _call(function, [scope], call.args, call.kwargs)
    _OWN_OPS.add(function.__name__)
    return function


def _for_each_key(
    scope: Scope, call: Call, change: Callable[..., Node], default: dict[str, Any]
) -> None:
    kwargs = dict(call.kwargs)
    keys = _call(
        _keys, [], [], {x: kwargs.pop(x) for x in ("key", "inkey", "outkey") if x in kwargs}
    )
    pairs = scope.pairs(*keys, **default)
    scope.put({outkey: change(inkey, scope.nodes[inkey], kwargs) for inkey, outkey in pairs})


def _keys(key: Keys = None, inkey: Keys = None, outkey: Keys = None) -> tuple[Keys, Keys, Keys]:
    return key, inkey, outkey


def keyed_op(**default: Callable[[Node], bool]) -> Callable[[F], F]:
    """Registers an op from one key's node to another, and gives it key=, inkey= and outkey=."""

    def register(function: F) -> F:
        def run(scope: Scope, call: Call) -> None:
            def change(key: str, node: Node, kwargs: dict[str, Any]) -> Node:
                return _call(function, [scope, key, node], call.args, kwargs)

            _for_each_key(scope, call, change, default)

        _OPS[function.__name__] = run
        _OWN_OPS.add(function.__name__)
        return function

    return register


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
        known = name if isinstance(name, str) else factory.__name__
        importlib.import_module("shardmill.ops.program")  # shardmill's own names come first
        if known in _OWN_OPS or not known.isidentifier():
            raise ShardmillError(f"register_op: {known!r} is taken, or is no name. Choose another.")
        _OPS[known] = functools.partial(
            _bind_step if per_step else _bind_example, factory, compiled
        )
        return factory

    return register(name) if callable(name) else register


def _made_by(factory: Callable[..., Any], call: Call, kwargs: dict[str, Any]) -> Callable[..., Any]:
    """The user's op, as a function of the namespace and its one value."""
    function = factory(*call.args, **kwargs)
    if not callable(function):
        raise ShardmillError("a registered function takes the op's arguments, and returns the op.")
    parameters = (
        [] if isinstance(function, np.ufunc) else inspect.signature(function).parameters.values()
    )
    takes_xp = sum(each.default is each.empty for each in parameters) > 1

    def run(xp: Namespace, value: Any) -> Any:
        try:
            return function(value, xp) if takes_xp else function(value)
        except Exception as error:
            remedy = " Use the namespace, or register it with compiled=False."
            raise call.place.error(
                f"{call.name} raised {type(error).__name__}: {str(error).splitlines()[0]:.300}"
                f"{remedy * (xp._library is not np)}"
            ) from error

    return run


def _bind_step(factory: Callable[..., Any], compiled: bool, scope: Scope, call: Call) -> None:
    def change(key: str, node: Node, kwargs: dict[str, Any]) -> Node:
        function = _made_by(factory, call, kwargs)
        result = scope.derive(function, node, per_step=True, scaling=None, nonlinear=True)
        if compiled:
            return result

        def on_host(xp: Namespace, x: Any) -> Any:
            return xp.in_numpy(lambda values: [function(Namespace(), values)], [x], [result])[0]

        return dataclasses.replace(result, function=on_host, compiles=False)

    _for_each_key(scope, call, change, {})


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in flat.items():
        *parents, last = key.split(NESTED)
        functools.reduce(lambda inner, name: inner.setdefault(name, {}), parents, result)[last] = (
            value
        )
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
        if value is not given.get(key) and key not in OWN_KEYS:
            old, shapes = seen.get(key), [np.shape(probe[key]) for probe in probes]
            facts: dict[str, Any] = {"dims": ("",) * np.ndim(value)}
            if old and old.largest == shapes[1]:
                facts = {"dims": old.dims, "offsets": old.offsets, "variable": old.variable}
            new[key] = Node(
                Level.EXAMPLE,
                np.asarray(value).dtype,
                shapes[0],
                shapes[1],
                nonlinear=True,
                **facts,
            )

    def run_all(xp: Namespace, *values: Any) -> list[Any]:
        def results(xp: Namespace, *arrays: Any) -> list[Any]:
            example = run(xp, *arrays)
            return [xp.astype(example[key], node.dtype) for key, node in new.items()]

        if compiled:
            return results(xp, *values)
        return xp.in_numpy(functools.partial(results, Namespace()), values, list(new.values()))

    inputs = tuple(seen.values())
    plain = not any(node.is_text or None in node.shape for node in (*inputs, *new.values()))
    whole = Node(Level.EXAMPLE, np.dtype(object), (), (), (), run_all, inputs)
    scope.remove([key for key in seen if key not in probes[1]])
    scope.put(
        {
            key: dataclasses.replace(
                node,
                function=lambda xp, results, index=index: results[index],
                inputs=(whole,),
                compiles=compiled and plain,
            )
            for index, (key, node) in enumerate(new.items())
        }
    )
