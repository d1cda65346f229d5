"""Fields in the names of files, as in `{basin}_{time:%Y%m%d}.nc`."""

import datetime
import fnmatch
import re

from shardmill.basics.errors import ShardmillError

Fields = dict[str, str | datetime.datetime]

_FIELD = re.compile(r"\{([^\W\d]\w*)(?::([^{}]+))?\}")
_DIGITS = {"Y": 4, "j": 3, **dict.fromkeys("ymdHIMS", 2)}


def has_fields(pattern: str) -> bool:
    return bool(_FIELD.search(pattern))


def as_glob(pattern: str) -> str:
    """It may match more files than the pattern."""
    return re.sub("(\\*?\0)+\\*?", "*", _FIELD.sub(_levels, pattern))


def _levels(field: re.Match[str]) -> str:
    return "/".join("\0" * (1 + (field[2] or "").count("/")))


def fields_of(pattern: str, path: str) -> Fields | None:
    """None if the path does not fit. Folders above the first field are not compared."""
    before, *rest = _FIELD.split(pattern)
    names, forms, after = rest[::3], rest[1::3], rest[2::3]
    parts = [_of_glob(before.rpartition("/")[2])]
    for number, (name, form) in enumerate(zip(names, forms, strict=True)):
        first = names.index(name)
        own = f"(?P=f{first})" if first < number and not form else _of_form(form)
        parts += [f"(?P<f{number}>{own})", _of_glob(after[number])]
    lazy = "".join(parts)
    if not (found := re.fullmatch(f".*/{lazy}", path, re.DOTALL)):
        return None
    fields: Fields = {}
    for name in dict.fromkeys(names):
        own_parts = [(found[f"f{n}"], forms[n]) for n, x in enumerate(names) if x == name]
        dated = [each for each in own_parts if each[1]]
        fields[name] = _date(dated, path) if dated else own_parts[0][0]
    return fields


def _of_glob(text: str) -> str:
    def translated(token: str) -> str:
        wild = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
        return wild.get(token) or fnmatch.translate(token)[:-2]

    return "".join(map(translated, re.findall(r"\*\*/?|\[!?.[^]]*\]|.", text, re.DOTALL)))


def _of_form(form: str | None) -> str:
    def translated(token: str) -> str:
        if len(token) == 1:
            return re.escape(token)
        return rf"\d{{{_DIGITS[token[1]]}}}" if token[1] in _DIGITS else "[^/]+?"

    return "".join(map(translated, re.findall("%.|.", form))) if form else "[^/]+?"


def _date(parts: list[tuple[str, str]], path: str) -> datetime.datetime:
    """A folder may repeat a part of the date, which `strptime` takes only once."""
    texts: dict[str, str] = {}
    for text, form in parts:
        tokens = re.findall("%.|.", form)
        found = re.fullmatch("".join(f"({_of_form(x)})" for x in tokens), text)
        assert found is not None
        texts |= {x: own for x, own in zip(tokens, found.groups(), strict=True) if len(x) > 1}
    try:
        date = datetime.datetime.strptime("|".join(texts.values()), "|".join(texts))
    except ValueError:
        text, form = parts[-1]
        raise ShardmillError(f"source.path: `{text}` in {path} is no date as {form}.") from None
    return date.astimezone(datetime.UTC).replace(tzinfo=None) if date.tzinfo else date
