"""A proposal as YAML with comments. Nothing from the data can become a key, or leave a comment."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from shardmill.assist.proposing.proposal import SURVEYED_BYTES, Proposal
from shardmill.basics import urls
from shardmill.basics.errors import ShardmillError
from shardmill.basics.text import counted, format_size, printable, shape_of
from shardmill.planning.statistics import labelled_dims, usual_per
from shardmill.remote.secrets import GIVEN_URLS, require_no_secrets
from shardmill.sources.catalog import Catalog

_WIDTH = 100
_LISTED_GAPS = 3
_LARGE_EXAMPLE = 100_000_000
_PLAIN = re.compile(r"[^\W\d][\w./*-]*|[./]+\w[\w./*-]*|\d{4}(-\d\d){1,2}|[1-9]\d{0,5}(GB)?")


def as_yaml(proposal: Proposal) -> str:
    sections = (_heading, _source, _window, _splits, _missing, _statistics, _output)
    return "\n\n".join("\n".join(section(proposal)) for section in sections)


def _flow(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{_flow(key)}: {_flow(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    is_word = isinstance(value, str) and value.lower() not in ("true", "false", "null")
    if is_word and _PLAIN.fullmatch(value):
        return str(value)
    style = '"' if isinstance(value, str) else None
    text = yaml.safe_dump(value, default_style=style, allow_unicode=True, width=2**31)
    return text.removesuffix("...\n").strip()


def _comment(text: str, indent: str = "") -> list[str]:
    start = f"{indent}# "
    return textwrap.wrap(
        printable(urls.public(text)),
        _WIDTH,
        initial_indent=start,
        subsequent_indent=start,
        break_on_hyphens=False,
        break_long_words=False,
    )


def _entry(key: str, value: Any, note: str = "", indent: str = "  ") -> str:
    return f"{indent}{key}: {_flow(value)}" + f"  # {printable(note)}" * bool(note)


def _heading(proposal: Proposal) -> Iterator[str]:
    yield "# Written by `shardmill init`. It builds as it stands; fit it to your model."
    yield "#   shardmill plan FILE     says what a build would write"
    yield "#   shardmill build FILE    writes it"
    for warning in (*proposal.archive.warnings, *proposal.plan.catalog.warnings):
        yield from _comment(f"Warning: {warning}")


def _source(proposal: Proposal) -> Iterator[str]:
    archive, catalog = proposal.archive, proposal.plan.catalog
    source = archive.config().source
    paths = [urls.public(path) for path in archive.keys["path"]]
    yield "source:"
    if paths != archive.keys["path"]:
        yield from _comment("The URL's credentials are left out here. Put them back.", "  ")
    yield _entry("path", paths if len(paths) > 1 else paths[0])
    keys = source.model_dump(mode="json", exclude_unset=True, exclude={"path", "variables"})
    for key, value in keys.items():
        yield _entry(key, value, archive.reasons.get(key, ""))
    yield from _storage_options(source.storage_options)
    for fact in _time(catalog):
        yield from _comment(fact, "  ")
    yield "  variables:  # delete those that you do not need"
    yield from _variables(catalog)


def _storage_options(options: Mapping[str, Any]) -> Iterator[str]:
    if options := {key: value for key, value in options.items() if key != GIVEN_URLS}:
        try:
            require_no_secrets(options)
            yield _entry("storage_options", options)
        except ShardmillError:
            yield from _comment("Add your storage_options here: they may hold credentials.", "  ")


def _time(catalog: Catalog) -> Iterator[str]:
    timeline, lengths = max(catalog.timelines, key=len), list(map(len, catalog.timelines))
    axis = timeline.axis
    kind = {
        "date": f"dates in the {axis.clock and axis.clock.calendar} calendar",
        "number": f"numbers{f' in {axis.units}' * bool(axis.units)}",
    }.get(axis.kind, "no coordinate")
    runs = ""
    if len(lengths) > 1:
        runs = f" That is the longest of {len(lengths):,} runs; the shortest has {min(lengths):,}."
    yield (
        f"Time is `{axis.dim}`, with {kind}: {counted(len(timeline), 'step')} of "
        f"{timeline.describe_step()}, {axis.extent()}.{runs}"
    )
    gaps = [(x.axis, row) for x in catalog.timelines for row in x.stretches[1:-1].tolist()]
    listed = [f"between {x.format(row - 1)} and {x.format(row)}" for x, row in gaps[:_LISTED_GAPS]]
    more = f"; and {len(gaps) - _LISTED_GAPS:,} more" * (len(gaps) > _LISTED_GAPS)
    repeats = "" if catalog.steps_left_out["duplicate"] else " No time is repeated."
    if gaps:
        places = "; ".join(listed) + more
        yield f"{counted(len(gaps), 'gap')}, which no window crosses: {places}.{repeats}"
    else:
        yield f"There is no gap.{repeats}"
    for reason, count in catalog.steps_left_out.items():
        if reason != "duplicate":
            yield f"Steps left out ({reason.replace('_', ' ')}): {count:,}."
    if catalog.steps_left_out["not_in_every_variable"]:
        yield "To have them back, delete the variables that lack them."


def _variables(catalog: Catalog) -> Iterator[str]:
    variables = catalog.first.dataset.data_vars
    names = {name: _flow(str(name)) for name in variables}
    width = min(max(map(len, names.values())), 40)
    for name, data in variables.items():
        sizes = {str(x): None if x in catalog.varying else n for x, n in data.sizes.items()}
        facts = [
            f"{'text' if data.dtype.kind in 'OSUT' else data.dtype.name} {shape_of(sizes)}",
            *(textwrap.shorten(str(data.attrs.get(x, "")), 60) for x in ("units", "long_name")),
            "stored once" * (catalog.dim not in data.dims),
        ]
        yield f"    - {names[name]:<{width}}  # {printable(', '.join(filter(None, facts)))}"


def _window(proposal: Proposal) -> Iterator[str]:
    split = next(iter(proposal.plan.splits.values()))
    yield "window:"
    note = f"steps in an example, which has {format_size(split.record_size)}"
    yield _entry("size", proposal.plan.config.window.size, note)
    yield "  # shift: 1  # steps between the starts of examples"
    yield "  # In place of `size`, inputs and targets under keys of their own:"
    yield "  # parts: {inputs: {offsets: [-1, 0]}, targets: {offsets: [1]}}"
    if split.record_size > _LARGE_EXAMPLE:
        yield "# That is large. `patches` cuts steps in space, and `source.select` picks levels."


def _splits(proposal: Proposal) -> Iterator[str]:
    alone = "  # the source is too short to hold any of it out" * (len(proposal.splits) == 1)
    yield f"splits:{alone}"
    for name, split in proposal.splits.items():
        note = counted(len(proposal.plan.splits[name]), "example")
        may_drop = proposal.values and proposal.values.should_drop
        yield _entry(name, split, f"{note} before `missing`" if may_drop else note)


def _names(names: list[str]) -> str:
    return ", ".join(f"`{x}`" for x in names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)


def _missing(proposal: Proposal) -> Iterator[str]:
    values = proposal.values
    if values is None:
        facts = [
            f"Values were not read, as there are more than {format_size(SURVEYED_BYTES)} of them. "
            "A build warns of any that are missing."
        ]
    elif not values.holed:
        facts = ["No value is missing."]
    else:
        lost = "a whole split" if values.dropped is None else counted(values.dropped, "example")
        facts = [f"Values are missing in {_names(values.holed)}. `drop` leaves out {lost}."]
        facts += ["`keep` writes them as NaN."] * (not values.should_drop)
    if values and values.masked:
        facts.append(
            f"Some cells of {_names(values.masked)} are NaN at every step, as land is in a sea "
            "field. They stay NaN unless you `fill`, so mask them in your loss."
        )
    if values and values.infinite:
        facts.append(
            f"There is infinity in {_names(values.infinite)}, which `missing` passes and "
            "`normalize` refuses. Make it NaN in `source.prepare`."
        )
    yield from _comment(" ".join(facts))
    choice = "drop" if values and values.should_drop else "keep"
    yield _entry("missing", choice, "keep, drop, fail, {fill: 0} or {fill: mean}", "")


def _statistics(proposal: Proposal) -> Iterator[str]:
    catalog, use = (
        proposal.plan.catalog,
        "of `train`: for `normalize`, in a build or as loader(ops=...)",
    )
    usual = usual_per(catalog)
    if others := [dim for dim in labelled_dims(catalog) if dim not in usual]:
        yield f"statistics:  # {use}"
        yield _entry(
            "per", usual + others, "for each label, as labels may name different quantities"
        )
    else:
        yield f"statistics: true  # {use}"
    yield "# preprocess: normalize"


def _output(proposal: Proposal) -> Iterator[str]:
    layouts = proposal.layouts
    yield "output:"
    yield _entry("path", proposal.output["path"])
    yield from _comment(
        f"`windows` stores each example whole ({format_size(layouts.windows)}), for any TFRecord "
        f"reader. `frames` stores each step once ({format_size(layouts.frames or 0)}), for "
        "shardmill's reader, which gives the same examples.",
        "  ",
    )
    yield from (_entry(key, value) for key, value in proposal.output.items() if key != "path")
