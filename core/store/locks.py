"""Keeps two builds out of one local folder, and tells the builds that are certainly dead."""

import contextlib
import datetime
import os
import re
import uuid
from collections.abc import Iterator

from shardmill.basics.errors import ShardmillError
from shardmill.store.folders.dataset import MARKER, Folder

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


@contextlib.contextmanager
def locked(folder: Folder) -> Iterator[None]:
    """The lock ends with its process. It is on the marker, as NFS shares no lock on a folder."""
    if not folder.is_local:
        yield
        return
    import fcntl

    folder.mark()
    marker = folder.path(MARKER)
    with folder.writing():  # NFS wants it open for writing; a dry run may not be allowed that
        descriptor = os.open(marker, os.O_RDWR if os.access(marker, os.W_OK) else os.O_RDONLY)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ShardmillError(
                f"{folder.location}: another build, prune or rollback is running here and "
                "holds the lock. Wait for it to end; the lock ends with its process."
            ) from None
        except OSError as error:
            raise ShardmillError(
                f"{marker}: cannot be locked ({error.strerror}). Use a file system with `flock`."
            ) from None
        stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child shares it
        yield
