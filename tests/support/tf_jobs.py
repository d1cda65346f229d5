"""Distributed TensorFlow jobs. Each needs a fresh process, so each answers many questions."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import shardmill
from support.processes import on_loopback_only
from support.sources import counting_source
from support.workspace import Workspace

_TIMEOUT = 240
_PORTS = (20001, 20002)  # always free, in a network of the job's own


def _path(tmp_path_factory) -> Path:
    workspace = Workspace(tmp_path_factory.getbasetemp() / "tf_jobs")
    if not workspace.output.exists():
        workspace.build(counting_source(26), output={"shards": 4})
    return workspace.output


def job_split(tmp_path_factory):
    """What the jobs read: 24 examples in 4 shards, whose `t2m` starts at 0 to 23."""
    return shardmill.open_dataset(_path(tmp_path_factory))["train"]


def _command(*arguments) -> list[str]:
    return [sys.executable, "-m", "support.tf_jobs", *map(str, arguments)]


@functools.cache
def _run(*command):
    done = subprocess.run(
        command,
        cwd=Path(__file__).parents[1],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "no_grpc_proxy": "localhost"},
        capture_output=True,
        text=True,
        timeout=_TIMEOUT + 30,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def three_replicas(tmp_path_factory) -> dict:
    """What a MirroredStrategy on three logical CPUs saw."""
    return _run(*_command("mirrored", _path(tmp_path_factory)))


def two_workers(tmp_path_factory) -> list[dict]:
    """What each process of a MultiWorkerMirroredStrategy saw.

    TensorFlow's servers listen on every interface, so they get a network that has only loopback.
    """
    return _run(*on_loopback_only(), *_command("cluster", _path(tmp_path_factory)))


def first_values(batch) -> list[int]:
    return [int(window[0]) for window in batch["t2m"]]


def _steps(strategy, dataset) -> list:
    """By step and local replica, the examples' first values."""
    local = strategy.experimental_local_results
    return [[first_values(batch) for batch in local(step)] for step in dataset]


def _sums(strategy, dataset) -> list[int]:
    """By step, the sum of the real examples' first values over all replicas."""
    import tensorflow as tf

    def own(batch):
        return tf.reduce_sum(batch["t2m"][:, 0] * tf.cast(batch["_mask"], tf.float32))

    @tf.function(autograph=False)
    def step(batch):
        return strategy.reduce("SUM", strategy.run(own, (batch,)), axis=None)

    return [int(step(batch)) for batch in dataset]


def _distributed(strategy, dataset) -> list:
    return _steps(strategy, strategy.experimental_distribute_dataset(dataset))


def _fed(strategy, split, size, **arguments):
    return strategy.distribute_datasets_from_function(
        lambda context: split.to_tf(size, input_context=context, **arguments)
    )


def _mirrored(path):
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1", "CPU:2"])
    split = shardmill.open_dataset(path)["train"]
    batches = split.tf_examples().batch(4)
    return {
        "to_tf": _steps(strategy, _fed(strategy, split, 7)),
        "sums": _sums(strategy, _fed(strategy, split, 9, remainder="pad")),
        "size found": _distributed(strategy, batches),
        "size hidden": _distributed(strategy, batches.map(lambda batch: batch)),
    }


def _cluster(path):
    cluster = {"worker": [f"localhost:{port}" for port in _PORTS]}
    workers = []
    try:
        for index in range(len(_PORTS)):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            environment = os.environ | {"TF_CONFIG": config}
            workers.append(
                subprocess.Popen(_command("worker", path), env=environment, stdout=subprocess.PIPE)
            )
        outputs = [each.communicate(timeout=_TIMEOUT / 2)[0] for each in workers]
        return [json.loads(output.splitlines()[-1]) for output in outputs]
    finally:
        for worker in workers:
            worker.kill()


def _worker(path):
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    split = shardmill.open_dataset(path)["train"]
    experimental = tf.data.experimental

    answer = {
        "file": _steps(strategy, _fed(strategy, split, 6, policy="file")),
        "data": _steps(strategy, _fed(strategy, split, 6, policy="data")),
        "sums": _sums(strategy, _fed(strategy, split, 5, remainder="pad")),
        "not sharded again": _distributed(strategy, split.to_tf(6)),
    }
    for policy in ("FILE", "DATA", "AUTO", "OFF", "HINT"):
        examples, options = split.tf_examples(), tf.data.Options()
        if policy == "HINT":
            examples = examples.shard(experimental.SHARD_HINT, experimental.SHARD_HINT)
        options.experimental_distribute.auto_shard_policy = experimental.AutoShardPolicy[policy]
        answer[policy] = _distributed(strategy, examples.batch(4).with_options(options))

    service = experimental.service
    dispatcher = service.DispatchServer()
    config = service.WorkerConfig(dispatcher.target.split("://")[1])
    servers = [service.WorkerServer(config) for _ in range(2)]
    for policy in (service.ShardingPolicy.OFF, service.ShardingPolicy.DYNAMIC):
        examples = split.tf_examples("time_features | clip(0, 100, key='t2m')")
        served = examples.apply(service.distribute(policy, dispatcher.target))
        answer[f"service {policy.name}"] = sorted(int(each["t2m"][0]) for each in served)
    del servers
    return answer


if __name__ == "__main__":
    job = {"mirrored": _mirrored, "cluster": _cluster, "worker": _worker}[sys.argv[1]]
    print(json.dumps(job(sys.argv[2])), flush=True)
