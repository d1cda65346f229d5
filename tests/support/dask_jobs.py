"""Runs builds on a Dask cluster of two processes, and watches its workers. For a fresh process."""

import concurrent.futures
import contextlib
import json
import logging
import os
import signal
import threading
import time
from pathlib import Path

import distributed
from click.testing import CliRunner

from shardmill.pipelines.cli import main
from support.parcels import log_parcels

_PATIENCE = 120


def _wait_for(condition):
    deadline = time.monotonic() + _PATIENCE
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return found


def _watch_the_kernel(root):
    """On a worker: each tile leaves the worker's pid in `cutters/`, and obeys two flag files."""
    from shardmill.cutting.base import Cutter

    cut, pid = Cutter.cut, str(os.getpid())

    def watched(*arguments):
        mark = root / "cutters" / pid
        if mark.exists() and (root / "pause").exists():  # so it has cut a tile already
            with contextlib.suppress(FileExistsError):
                os.symlink(pid, root / "victim")
                time.sleep(_PATIENCE)
        mark.touch()
        if (root / "share").exists():  # a quick worker must not take all the blocks
            _wait_for(lambda: len(os.listdir(mark.parent)) == 2)
        return cut(*arguments)

    Cutter.cut = watched
    os.chdir("/")


def _peak_bytes():
    with contextlib.suppress(OSError), open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024
    return 0


def _own_threads():
    return [each.name for each in threading.enumerate() if each.name.startswith("shardmill")]


def run_builds(configs):
    root, answer = Path.cwd(), {}
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    (cutters := root / "cutters").mkdir()

    def build(name, address, *flags):
        for mark in cutters.iterdir():
            mark.unlink()
        (root / "config.json").write_text(json.dumps(configs[name]))
        flags = ["--runner=DaskRunner", f"--dask_client_address={address}", *flags]
        done = CliRunner().invoke(main, ["build", "config.json", *flags], catch_exceptions=False)
        pids = [int(mark.name) for mark in cutters.iterdir()]
        return {"code": done.exit_code, "stderr": done.stderr, "cutters": pids}

    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=0,
            dashboard_address=None,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        address, others = cluster.scheduler_address, set(cluster.scheduler.clients)
        client.run(_watch_the_kernel, root)
        answer["pids"] = list(client.run(os.getpid).values())

        (root / "share").touch()
        answer["whole"] = build("whole", address)
        (root / "share").unlink()
        _wait_for(lambda: set(cluster.scheduler.clients) <= others)
        answer["whole"]["clients"] = list(set(cluster.scheduler.clients) - others)
        answer["whole"]["threads"] = [x for own in client.run(_own_threads).values() for x in own]

        before = client.run(_peak_bytes)
        answer["large"] = build("large", address)
        answer["large"]["growth"] = max(x - before[w] for w, x in client.run(_peak_bytes).items())

        client.run(log_parcels, root / "parcels")
        build("levels", address)
        (root / "parcels").rename(root / "parcels-of-levels")

        for name in ("mistake", "no_gpu"):
            answer[name] = build(name, address)
        answer["unanswered"] = build("killed", "tcp://127.0.0.1:1", "--dask_connection_timeout=1")

        (root / "pause").touch()
        with concurrent.futures.ThreadPoolExecutor() as pool:
            running = pool.submit(build, "killed", address)
            _wait_for(lambda: (root / "victim").is_symlink() or running.done())
            victim = int(os.readlink(root / "victim"))
            assert victim in answer["pids"]
            os.kill(victim, signal.SIGKILL)
            answer["killed"] = running.result() | {"victim": victim}
        answer["killed"]["pids"] = list(client.run(os.getpid).values())
    return answer
