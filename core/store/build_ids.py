"""Names builds, so that those which are certainly dead can be told from the others."""

import datetime
import re
import uuid

from shardmill.store.folders import Folder

_BUILD = re.compile(r"\d{8}T\d{6}-[0-9a-f]{8}(?P<unlocked>-u)?")


def new_build_id(is_locked: bool = False) -> str:
    """`is_locked`: all that writes its files is in, or ends with, a process that holds the lock."""
    now = datetime.datetime.now(datetime.UTC)
    return f"{now:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}{'' if is_locked else '-u'}"


def is_build_id(name: str) -> bool:
    return bool(_BUILD.fullmatch(name))


def begun_at(build: str) -> float:
    try:
        return datetime.datetime.fromisoformat(f"{build[:15]}Z").timestamp()
    except ValueError:
        return 0


def is_dead(folder: Folder, build: str) -> bool:
    """For the holder of the lock. Any other build may be running somewhere else."""
    return bool(folder.is_local and (match := _BUILD.fullmatch(build)) and not match["unlocked"])
