"""Imports the modules that a config names."""

import importlib
import os
import sys
import threading
from types import ModuleType

from shardmill.basics.errors import ShardmillError

_lock = threading.Lock()


def import_module(name: str, where: str) -> ModuleType:
    """Also looks in the working directory, where a config's relative paths start."""
    sys.path.append(folder := os.getcwd())
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise ShardmillError(
            f"{where}: cannot import {name} ({type(error).__name__}: {error}). "
            "Install it, or put it in the working directory."
        ) from error
    finally:
        with _lock:  # the last such entry, as an earlier one is the caller's
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
