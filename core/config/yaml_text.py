"""YAML as a config needs it: dates and odd numbers stay text, and no key comes twice."""

import re
from typing import Any, ClassVar

import yaml

from shardmill.basics.errors import ShardmillError

MAX_BYTES = 2_000_000
MAX_DEPTH = 20
MAX_VALUES = 200_000


class _Loader(yaml.CSafeLoader):
    # YAML 1.1 would make the variable NO a boolean, the station 0123 the number 83, and
    # 2001-02-30 (a day of the 360-day calendar) an error.
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]{0,30})",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def parse_yaml(text: bytes | str, where: str) -> Any:
    if len(text) > MAX_BYTES:
        raise ShardmillError(f"{where}: is too large for a config; the limit is 2 MB.")
    try:
        _check_shape(text, where)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # the scanner looks ahead, and has its own limit
            check_limits(MAX_DEPTH + 1, 0, where)
        mark = error.problem_mark
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        if isinstance(text, bytes) and "\N{NO-BREAK SPACE}".encode() in text:
            raise ShardmillError(
                f"{where}{place}: is not valid YAML. It has no-break spaces, as text from a web "
                "page often does: make them plain spaces."
            ) from None
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise ShardmillError(
            f"{where}{place}: is not valid YAML ({problem}). Indent with spaces and not tabs, "
            "and put 'single quotes' around text that has * : # or \\ in it."
        ) from None
    except yaml.YAMLError as error:
        reason = str(error).splitlines()[0]
        raise ShardmillError(f"{where}: is not YAML text ({reason}). Save it as UTF-8.") from None


def _check_shape(text: bytes | str, where: str) -> None:
    """Walks the parser's events, so that a limit is met before anything is built."""
    opened: list[tuple[Any, int, list[Any]]] = []  # a start event, the count then, its children
    sizes: dict[str, int] = {}
    values = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.NodeEvent):
            is_alias = isinstance(event, yaml.AliasEvent)
            values += sizes.get(str(event.anchor), 1) if is_alias else 1
            if opened:
                opened[-1][2].append(event)
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event, values, []))
        elif isinstance(event, yaml.CollectionEndEvent):
            start, before, children = opened.pop()
            sizes[start.anchor] = values - before + 1
            if isinstance(start, yaml.MappingStartEvent):
                _check_keys(children[::2], where)
        check_limits(len(opened), values, where)


def _check_keys(keys: list[Any], where: str) -> None:
    lines: dict[str, int] = {}
    for key in keys:
        if isinstance(key, yaml.ScalarEvent) and key.start_mark:
            line = key.start_mark.line + 1
            if key.value in lines:
                raise ShardmillError(
                    f"{where}: the key `{key.value}` is given twice, on line {lines[key.value]} "
                    f"and line {line}. Keep one."
                )
            lines[key.value] = line


def check_limits(depth: int, values: int, where: str) -> None:
    if depth > MAX_DEPTH:
        raise ShardmillError(f"{where}: is nested too deep; the limit is {MAX_DEPTH} levels.")
    if values > MAX_VALUES:
        raise ShardmillError(f"{where}: has too many values; the limit is {MAX_VALUES:,}.")
