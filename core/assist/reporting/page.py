"""Gathers what a report shows, and writes the page."""

import contextlib
import dataclasses
import os
import posixpath
from typing import Any

import jinja2
import markupsafe
import yaml

from shardmill.assist.reporting import coverage, plots, sample, starts, values
from shardmill.assist.reporting.pictures import Window, window_of
from shardmill.assist.reporting.places import Places
from shardmill.basics import urls
from shardmill.basics.errors import ShardmillError
from shardmill.basics.text import format_size
from shardmill.reading import tables
from shardmill.reading.deferred import DeferredOps, UnknownOpError, preprocessing_of
from shardmill.reading.readers import reader_of
from shardmill.reading.shards import SplitReader, StoredVersion
from shardmill.remote.locating import reason_of
from shardmill.store.folders import Folder, open_folder
from shardmill.store.manifest import Manifest, SplitEntry
from shardmill.store.schema import Offsets, are_rows

_MOST_PICTURES = 30
_MOST_VERSIONS = 10
_SHARDS_IN_OTHER_VERSIONS = 50_000  # as each manifest lists all of its own


@dataclasses.dataclass(frozen=True)
class _Split:
    name: str
    entry: SplitEntry
    colour: str
    shards: int
    bytes: int
    band: coverage.Band
    order: coverage.Order
    sample: sample.Sample
    windows: list[Window]


def write_report(dataset: str, output: str, version: int | None = None) -> None:
    """Writes one HTML page about a version of a dataset, by default the current one."""
    folder, target = open_folder(dataset), open_folder(output)
    stored = StoredVersion(folder, folder.manifest(version))
    _require_outside(target, folder)
    content = render(stored).encode(errors="replace")
    try:
        if target.is_local:
            with contextlib.suppress(FileExistsError):
                os.makedirs(posixpath.dirname(target.location))
        target.fs.pipe_file(target.location, content)
    except Exception as error:  # the stores' clients share no type of error
        raise ShardmillError(
            f"--output: cannot write {target.location} ({reason_of(error)}). "
            "Name a file that you may write, such as report.html."
        ) from None


def _require_outside(target: Folder, folder: Folder) -> None:
    """A page inside might replace one of its files, and the next build would refuse the folder."""
    path, root = (each.fs._strip_protocol(each.location) for each in (target, folder))
    paths = [path]
    if target.is_local and folder.is_local:  # the name may be a link, or lie in a linked folder
        parent, root = os.path.realpath(posixpath.dirname(path)), os.path.realpath(root)
        paths = [os.path.realpath(path), posixpath.join(parent, posixpath.basename(path))]
    is_inside = any(f"{each}/".startswith(f"{root.rstrip('/')}/") for each in paths)
    if is_inside and type(target.fs) is type(folder.fs):
        raise ShardmillError(
            f"--output: {target.location} is in the dataset's folder, which holds only what a "
            "build writes. Name a file outside it, such as report.html."
        )


def _reader(stored: StoredVersion, name: str) -> SplitReader:
    """Of the examples before the ops, where those would need a user's module."""
    reader = reader_of(stored, name)
    if isinstance(reader, DeferredOps):
        try:
            preprocessing_of(reader.frames)
        except UnknownOpError:
            return reader.frames
    return reader


def _split(reader: SplitReader, number: int, scale: plots.Scale) -> _Split:
    stored, colour = reader.version, plots.colour(number)
    splits = len(stored.manifest.splits)
    budget = sample.BUDGET // splits
    places = Places(reader, starts.shift_of(reader), budget)
    drawn = sample.draw_sample(reader, places, budget)
    # The first split shows most keys. It has a second window if there is room.
    most = (_MOST_PICTURES - sample.PICTURED_KEYS) // splits if number else sample.PICTURED_KEYS
    windows = [window_of(reader, drawn.positions[0], drawn.examples[0], most)] if most else []
    if number == 0 and len(drawn.examples) > 1 and 2 * len(windows[0].pictures) <= most:
        windows.append(window_of(reader, drawn.positions[1], drawn.examples[1], most))
    shards = tables.shards_of(stored.manifest, reader.name)
    size = sum(shard.size for shard in shards)
    band, order = coverage.split_band(places, scale, colour), coverage.order_of(places, colour)
    return _Split(reader.name, reader.entry, colour, len(shards), size, band, order, drawn, windows)


def _versions(stored: StoredVersion, numbers: list[int]) -> list[Manifest]:
    """The newest first: this one, and as many of the others as are quick to read."""
    own = stored.manifest
    shards = sum(len(each.shards) for each in own.entries.values())
    count = min(_MOST_VERSIONS - 1, _SHARDS_IN_OTHER_VERSIONS // shards)
    others = [number for number in reversed(numbers) if number != own.version][:count]
    return sorted([own, *map(stored.folder.manifest, others)], key=lambda each: -each.version)


def _without_credentials(value: Any) -> Any:
    is_text = isinstance(value, str | list | dict) and not isinstance(value, markupsafe.Markup)
    return urls.public(str(value)) if is_text else value


def _shortened(value: object, most: int = 600) -> str:
    text = urls.public(str(value))  # first, since the half of a URL would pass
    return text if len(text) <= most else f"{text[:most]}…"


def _offsets(stored: StoredVersion, offsets: Offsets) -> str:
    few, is_rows = offsets if len(offsets) <= 8 else (*offsets[:3], offsets[-1]), are_rows(offsets)
    texts = [
        str(x) if is_rows else starts.format_length(starts.timeline_of(stored), x) for x in few
    ]
    texts[-1] = "… " * (len(few) < len(offsets)) + texts[-1]
    return f"{'steps' if is_rows else 'times'} {', '.join(texts)}"


def render(stored: StoredVersion) -> str:
    manifest, scale = stored.manifest, coverage.step_scale(stored)
    readers = [_reader(stored, name) for name in manifest.splits]
    splits = [_split(reader, number, scale) for number, reader in enumerate(readers)]
    schemas: list[tuple[list[str], Any]] = []  # each with the splits that have it
    for name, entry in manifest.splits.items():
        if (names := next((x for x, own in schemas if own == entry.features), None)) is None:
            schemas.append((names := [], entry.features))
        names.append(name)
    numbers = stored.folder.versions()
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shardmill.assist.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_without_credentials,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": plots.format_number,
        "share": values.format_share,
        "size": format_size,
        "whole": "{:,}".format,
        "short": _shortened,
        "offsets": lambda offsets: _offsets(stored, offsets),
    }
    return environment.get_template("page.html").render(
        gradient=plots.GRADIENT,
        colours={"source": coverage.SOURCE, "unfit": coverage.UNFIT, "dropped": coverage.DROPPED},
        location=stored.folder.location,
        name=posixpath.basename(stored.folder.location),
        manifest=manifest,
        static=stored.static,
        has_trajectories=starts.has_trajectories(stored),
        timeline=starts.timeline_of(stored),
        meaning_of=tables.meaning_of,
        sources=tables.of_sources(manifest),
        owners={x: name for name, own in manifest.joined_variables.items() for x in own},
        splits=splits,
        schemas=schemas,
        scale=scale,
        source=coverage.source_band(stored, scale),
        gaps=coverage.gaps_of(stored),
        statistics=values.stored_rows(stored),
        histograms=values.histograms(readers, {each.name: each.sample for each in splits}),
        lacks_ops=readers[0].version is not stored,
        surveyed=values.surveyed(stored),
        most_values=values.MOST_VALUES,
        versions=_versions(stored, numbers),
        version_numbers=numbers,
        config=yaml.safe_dump(manifest.config, sort_keys=False, allow_unicode=True, width=10**6),
    )
