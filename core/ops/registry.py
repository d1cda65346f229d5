"""The ops by name: shardmill's own, and those that users register."""

import inspect
import keyword
import marshal
from collections.abc import Callable
from typing import Any, TypeVar

import pydantic

from shardmill.basics.errors import ShardmillError, suggest
from shardmill.ops.graph import Node
from shardmill.ops.parser import Call
from shardmill.ops.scope import Keys, Scope

F = TypeVar("F", bound=Callable[..., Any])
_OPS: dict[str, Callable[[Scope, Call], None]] = {}
_OWN_OPS: set[str] = set()
_FACTORIES: dict[str, Callable[..., Any]] = {}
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


def for_each_key(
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

            for_each_key(scope, call, change, default)

        _OPS[function.__name__] = run
        _OWN_OPS.add(function.__name__)
        return function

    return register


def add_users_op(
    name: str, factory: Callable[..., Any], binder: Callable[[Scope, Call], None]
) -> None:
    """It may replace another user's op, as when a notebook's cell runs again."""
    if name in _OWN_OPS or not name.isidentifier() or keyword.iskeyword(name):
        raise ShardmillError(f"register_op: {name!r} is taken, or is no name. Choose another.")
    _OPS[name], _FACTORIES[name] = binder, factory


def users_code(name: str) -> str | bytes | None:
    """What shows that a user's op has changed: its text, or its compiled code where it has none."""
    if (factory := _FACTORIES.get(name)) is None:
        return None
    try:
        return inspect.getsource(factory)
    except (OSError, TypeError):
        return marshal.dumps(getattr(factory, "__code__", None), 2)
