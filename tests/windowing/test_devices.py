"""Where the kernel runs. Logical CPUs stand in for GPUs, except in the test marked `gpu`."""

import threading

import numpy as np
import pytest
import tensorflow as tf
import xarray as xr

from shardmill.windowing import devices, kernel
from support.errors import refused
from support.processes import run_script
from support.stored import shard_bytes
from support.workspace import Workspace

HAS_GPU = bool(tf.config.list_physical_devices("GPU"))
SMALL = {"block_size": "2kB"}
OTHER = "/job:localhost/device:CPU:0"  # the host by another name, so not taken for it


def mixed_source(steps=24) -> xr.Dataset:
    values = np.random.default_rng(0).random((steps, 16)) * 100
    types = {"t2m": "float32", "count": "int32", "small": "int16", "flag": "bool"}
    return xr.Dataset({name: (("time", "cell"), values.astype(x)) for name, x in types.items()})


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("source")).save(mixed_source())


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
def test_a_local_build_that_lacks_its_gpu_fails_before_it_writes(workspace, source):
    with refused("execution.device", "no GPU", "auto"):
        workspace.build(source, execution={"device": "gpu"}, statistics=True)
    assert not workspace.output.exists()


@pytest.mark.parametrize("choice", ["auto", "cpu", "gpu"])
def test_memory_grows_on_demand_whichever_device_is_chosen(monkeypatch, choice):
    gpus, growing = [tf.config.LogicalDevice(f"/device:GPU:{n}", "GPU") for n in (0, 1)], []

    def start_devices(kind):
        assert growing == gpus
        return gpus

    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)
    monkeypatch.setattr(tf.config, "list_logical_devices", start_devices)
    monkeypatch.setattr(
        tf.config.experimental, "set_memory_growth", lambda gpu, on: on and growing.append(gpu)
    )
    kinds = list(map(devices.kind, devices.choose(choice)))
    assert (kinds, growing) == (["CPU"] if choice == "cpu" else ["GPU", "GPU"], gpus)


PLACEMENT = """
    import tensorflow as tf
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
    stand_ins = tf.config.list_logical_devices("CPU")[1:]
    tf.config.list_logical_devices = lambda kind: stand_ins

    import shardmill
    from shardmill.windowing import kernel

    def noting(name):
        function = getattr(kernel, name)
        def call(*arguments):
            result = function(*arguments)
            tensors = filter(tf.is_tensor, tf.nest.flatten([arguments, result]))
            for tensor in tensors:
                seen.append([name, tensor.dtype.name, tensor.device[-5:]])
            if name == "gather":
                apart.append(len({x.device for x in [*arguments[0], *result]}) > 1)
            return result
        setattr(kernel, name, call)

    for name in ("share", "gather", "to_numpy"):
        noting(name)
    answer = []
    for config in given:
        seen, apart = [], []
        shardmill.build(config)
        answer.append([seen, any(apart)])
"""


@pytest.mark.slow
def test_blocks_take_turns_on_the_devices_and_are_cut_where_they_lie(workspace, source):
    ops = "normalize"
    cases = [
        {"execution": SMALL},
        {"execution": SMALL, "preprocess": ops},
        {"execution": SMALL | {"device": "cpu"}},
    ]
    paths = [workspace.root / f"case{number}" for number in range(3)]
    configs = [
        workspace.config(source, output={"path": str(path)}, **case)
        for path, case in zip(paths, cases, strict=True)
    ]
    *on_stand_ins, (on_host, _) = run_script(PLACEMENT, configs, cwd=workspace.root)
    assert {device for *_, device in on_host} == {"CPU:0"}
    for (seen, apart), path, case in zip(on_stand_ins, paths, cases, strict=False):
        assert not apart
        for step in ("share", "gather", "to_numpy"):
            assert {x for *what, x in seen if what == [step, "float32"]} == {"CPU:1", "CPU:2"}
        assert {x for *what, x in seen if what == ["gather", "int32"]} == {"CPU:0"}
        built = Workspace(workspace.root)
        built.output = path
        assert shard_bytes(built.open()["train"]) == workspace.shards(source, **case)


def test_a_copy_from_the_device_overlaps_the_next_tile_and_the_next_block(workspace, monkeypatch):
    """The first copy back waits for the others, so it would time out if they waited for it."""
    calls, changed, waited = {"share": 0, "gather_on": 0, "to_numpy": 0}, threading.Condition(), []

    def noting(name):
        function = getattr(kernel, name)

        def call(*arguments):
            with changed:
                calls[name] += 1
                changed.notify_all()
                if (name, calls[name]) == ("to_numpy", 1):
                    waited.append(changed.wait_for(lambda: min(calls.values()) > 1, 60))
            return function(*arguments)

        monkeypatch.setattr(kernel, name, call)

    for name in calls:
        noting(name)
    workspace.build(mixed_source()[["t2m"]], execution={"block_size": 600, "threads": 2})
    assert waited == [True]


def fill_the_device(monkeypatch, function):
    """Makes a function of the kernel run out of memory, anywhere but on the host."""
    real = getattr(kernel, function)

    def call(*arguments):
        if not any(each is OTHER for each in arguments):
            return real(*arguments)
        if function == "share":
            raise tf.errors.InternalError(None, None, "copying: Dst tensor is not initialized.")
        raise tf.errors.ResourceExhaustedError(None, None, "Out of memory")

    monkeypatch.setattr(devices, "choose", lambda choice: [OTHER])
    monkeypatch.setattr(devices, "require", lambda choice: None)
    monkeypatch.setattr(kernel, function, call)


@pytest.mark.parametrize("function", ["share", "gather_on"])
def test_what_does_not_fit_the_device_is_cut_on_the_host(workspace, source, monkeypatch, function):
    expected = workspace.shards(source)
    fill_the_device(monkeypatch, function)
    assert workspace.shards(source) == expected


@pytest.mark.parametrize(
    "sections", [{"preprocess": "cast('float16')"}, {"execution": {"device": "gpu"}}]
)
def test_a_full_device_is_an_error_where_the_host_may_not_step_in(
    workspace, source, monkeypatch, sections
):
    fill_the_device(monkeypatch, "gather_on")
    with refused("execution.block_size", "out of memory"):
        workspace.build(source, **sections)


@pytest.mark.gpu
@pytest.mark.skipif(not HAS_GPU, reason="TensorFlow sees no GPU")
def test_a_gpu_gives_what_the_cpu_gives(workspace, source):
    def train(device, **sections):
        return workspace.train(source, execution=SMALL | {"device": device}, **sections)

    assert shard_bytes(train("gpu")) == shard_bytes(train("cpu"))
    ops = "normalize"
    pairs = zip(train("gpu", preprocess=ops), train("cpu", preprocess=ops), strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(found.pop("t2m"), expected.pop("t2m"), atol=1e-5)
        np.testing.assert_equal(found, expected)
