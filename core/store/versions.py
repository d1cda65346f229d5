"""A dataset's versions: listing them, going back to one, and deleting the old ones."""

import dataclasses
import datetime
import os
import re
import time
from collections.abc import Callable
from typing import Any

from shardmill.basics.checks import require_at_least
from shardmill.basics.errors import ShardmillError
from shardmill.store import build_ids
from shardmill.store.folders import Folder, open_folder
from shardmill.store.formats import RECORD_FORMATS
from shardmill.store.formats.columns import Columns
from shardmill.store.manifest import now

# Longer than any build that is still running goes without writing a file.
GRACE = datetime.timedelta(days=3)


@dataclasses.dataclass(frozen=True)
class Version:
    version: int
    created: str
    status: str  # built, updated or rolled_back
    reasons: list[str]
    examples: dict[str, int]  # by split
    bytes: int
    new_bytes: int  # in files that no earlier version, of those that are kept, has


@dataclasses.dataclass(frozen=True)
class Pruned:
    versions: list[int]
    files: list[str]  # from the dataset's folder, without the manifests
    bytes: int


def versions(path: str | os.PathLike[str]) -> list[Version]:
    """The versions of a dataset, oldest first. The last is the current one.

    An earlier one whose manifest is damaged is left out.
    """
    folder, found, seen = open_folder(path), [], set[str]()
    folder.manifest()
    for manifest in list(folder.whole_manifests())[::-1]:
        sizes = {file.path: file.size for file in manifest.files()}
        found.append(
            Version(
                version=manifest.version,
                created=manifest.created,
                status=manifest.status,
                reasons=manifest.reasons,
                examples={name: split.examples for name, split in manifest.splits.items()},
                bytes=sum(sizes.values()),
                new_bytes=sum(size for name, size in sizes.items() if name not in seen),
            )
        )
        seen |= sizes.keys()
    return found


def rollback(path: str | os.PathLike[str], version: int | None = None) -> int:
    """Adds a version with the content of an earlier one, by default the last whole one.

    It returns the new version's number. No file is copied or deleted.
    """
    folder = open_folder(path)
    if not folder.versions():
        folder.manifest()  # which says so
    with folder.locked():
        *earlier, current = folder.versions()
        if version == current or not earlier:
            what = f"version {current} is the current one"
            raise ShardmillError(
                f"{folder.location}: {what}, {'already' if earlier else 'and the only one'}."
            )
        whole = (x for x in folder.whole_manifests() if x.version < current)
        old = folder.manifest(
            next((x.version for x in whole), earlier[-1]) if version is None else version
        )
        folder.check_sizes(old.files())
        build = build_ids.new_build_id(folder.is_local)
        # An older `keep` might make the next prune delete more than is wanted now.
        output = old.config["output"] | {
            "keep": next(folder.whole_manifests()).config["output"].get("keep")
        }
        changes = {
            "version": current + 1,
            "build": build,
            "created": now(),
            "status": "rolled_back",
            "reasons": [f"as version {old.version}"],
            "config": old.config | {"output": output},
        }
        folder.begin(build)
        try:
            folder.commit(old.model_copy(update=changes))
        finally:
            folder.remove(f"data/{build}")
            folder.remove(f"scratch/{build}")
        if old.version not in folder.versions():
            raise ShardmillError(
                f"{folder.location}: version {old.version} was pruned while this rollback made "
                f"version {current + 1} of it. Run `shardmill verify`, and if files are absent, "
                f"roll back to version {current}."
            )
    return current + 1


def prune(
    path: str | os.PathLike[str],
    keep: int | None = None,
    *,
    grace: datetime.timedelta = GRACE,
    dry_run: bool = False,
) -> Pruned:
    """Deletes all but the newest `keep` versions, and what dead builds have left.

    `keep` is by default the dataset's `output.keep`, or else all. A build that held no lock counts
    as dead once it has written nothing for `grace`. No file of a kept version is deleted.
    """
    folder = open_folder(path)
    if not folder.is_marked():
        folder.manifest()
    if keep is not None:
        require_at_least(1, keep=keep)
    elif folder.versions():
        keep = folder.manifest().config.get("output", {}).get("keep")

    def is_dead(build: str, last_write: float) -> bool:
        return (
            build_ids.is_dead(folder, build)
            or max(time.time() - last_write, 0) >= grace.total_seconds()
        )

    with folder.locked():
        return delete(folder, keep, is_dead, dry_run)


def data_files(folder: Folder, build: str = "") -> dict[str, dict[str, Any]]:
    """Those that shardmill has written: users put others beside them, such as their indexes."""
    endings = "|".join(map(re.escape, [*RECORD_FORMATS, Columns.name, "index", "npz", "json.zst"]))
    ours = re.compile(rf"data/[^/]+/[^/]+-[0-9a-f]{{8,}}\.({endings})")
    found = folder.files_in(f"data/{build}".rstrip("/"))
    return {name: info for name, info in found.items() if ours.fullmatch(name)}


def delete(
    folder: Folder, keep: int | None, is_dead: Callable[[str, float], bool], dry_run: bool = False
) -> Pruned:
    """`is_dead` takes a build that has no version, and the time of its last write."""
    # Files first: one that a build commits meanwhile is then either not listed here, or kept.
    files = data_files(folder) | folder.files_in("scratch")
    builds = {x: dict[str, int]() for top in ("data", "scratch") for x in folder.entries(top)}
    manifests = {number: folder.manifest(number) for number in folder.versions()}
    old = list(manifests)[:-keep] if keep else []
    if not dry_run and manifests:
        # The manifests go first, so that a crash leaves no version that lacks a file. A killed
        # process may have left its changes to them unsynced.
        folder.sync("versions")
        for number in old:
            folder.delete([f"versions/{number}.json"])
        folder.sync("versions")
    # Without a lock, a rollback may have given an old version's files a new use meanwhile.
    manifests |= {x: folder.manifest(x) for x in folder.versions() if x not in manifests}
    kept = {file.path for x in manifests.keys() - set(old) for file in manifests[x].files()}
    ended = {build for manifest in manifests.values() for build in manifest.builds()}
    for name, info in files.items():
        builds.setdefault(name.split("/")[1], {})[name] = info["size"]
    doomed, over = dict[str, int](), []
    for build in filter(build_ids.is_build_id, builds):
        last_write = max(
            [build_ids.begun_at(build), *(files[name]["time"] for name in builds[build])]
        )
        if build in ended or is_dead(build, last_write):
            doomed |= {name: size for name, size in builds[build].items() if name not in kept}
            over.append(build)
    if not dry_run:
        folder.delete([name for name in doomed if name.startswith("data/")])
        for build in over:
            folder.remove_if_empty(f"data/{build}")
        # Last, since a scratch folder tells the next build that there is something to clear.
        for build in sorted(set(over) & set(folder.entries("scratch"))):
            folder.remove(f"scratch/{build}")
    return Pruned(old, sorted(doomed), sum(doomed.values()))
