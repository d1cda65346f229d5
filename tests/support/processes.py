"""Running shardmill in a process of its own."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-c", "from shardmill.pipelines.cli import main; main()"]
TIMEOUT = 600

needs_proc = pytest.mark.skipif(
    not Path("/proc/self/status").exists(), reason="peak memory is read from /proc"
)

# Not ru_maxrss, which a child inherits from its parent.
_PRELUDE = """
import json, sys

def peak_megabytes(field="VmHWM"):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1000

def own_megabytes():  # now, and without mapped files
    return peak_megabytes("RssAnon")

given = json.loads(sys.argv[1])
"""


def run_command(*arguments, cwd) -> subprocess.CompletedProcess:
    return subprocess.run(
        [*COMMAND, *arguments], cwd=cwd, capture_output=True, text=True, timeout=TIMEOUT
    )


def run_script(script: str, given, *, cwd, prefix=()):
    """Runs a script that may use `given` and `peak_megabytes()`, and returns its `answer`."""
    code = f"{_PRELUDE}\n{textwrap.dedent(script)}\nprint(json.dumps(answer))"
    done = subprocess.run(
        [*prefix, sys.executable, "-c", code, json.dumps(given)],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def on_a_small_disk(folder: Path, size: str) -> list[str]:
    """A command prefix under which `folder` is a tmpfs that only that command sees."""
    mount = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "-rm", "sh", "-c", mount, str(folder)]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("mounting a tmpfs under `unshare -rm` is not allowed here")
    return prefix


# A new network has its loopback device down. 0x8914 sets a device's flags, and 1 is "up".
_LOOPBACK_UP = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 1))
os.execv(sys.argv[1], sys.argv[1:])
"""


def on_loopback_only() -> list[str]:
    """A command prefix for a network of its own, for servers that listen on every interface."""
    try:
        subprocess.run(["unshare", "-rn", "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("a private network under `unshare -rn` is not allowed here")
    return ["unshare", "-rn", sys.executable, "-c", _LOOPBACK_UP]
