"""The versions of installed packages."""

import functools
import importlib.metadata
import re


@functools.cache
def versions_of(*names: str) -> dict[str, str]:
    """Of those that are installed. `Distribution.version` would parse each one's whole README."""
    return {
        name: found[1]
        for name in names
        for each in importlib.metadata.distributions(name=name)
        if (found := re.search(r"^Version: (\S+)", each.read_text("METADATA") or "", re.MULTILINE))
    }
