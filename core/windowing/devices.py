"""Which devices the kernel runs on, and what it means when one is full."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from shardmill.basics.errors import ShardmillError

HOST = "/CPU:0"


class DeviceFullError(ShardmillError):
    """A block or a tile did not fit."""


def require(choice: str) -> None:
    """Refuses an `execution.device` that this machine lacks. It starts no device."""
    if choice == "gpu" and not tf.config.get_visible_devices("GPU"):
        raise ShardmillError(
            "execution.device: TensorFlow sees no GPU here. Install the `gpu` extra and a "
            "driver, or set the device to `auto`."
        )


def choose(choice: str) -> list[str]:
    """TensorFlow's names for the devices that `execution.device` means on this machine."""
    require(choice)
    # For `cpu` too: TensorFlow's first op, on any device, would take all of every GPU's memory.
    # Hiding the GPUs instead would hide them from the rest of the caller's program.
    for gpu in tf.config.get_visible_devices("GPU"):
        # The caller's program may have used the GPU already, or divided it.
        with contextlib.suppress(RuntimeError, ValueError):
            tf.config.experimental.set_memory_growth(gpu, True)
    gpus = [] if choice == "cpu" else tf.config.list_logical_devices("GPU")
    return [gpu.name for gpu in gpus] or [HOST]


def kind(device: str) -> str:
    return tf.DeviceSpec.from_string(device).device_type


def home(dtype: tf.DType, device: str) -> str:
    """TensorFlow keeps int32 and text on the host, and would copy them whole for every tile."""
    return HOST if dtype in (tf.int32, tf.string) else device


def is_full(error: tf.errors.OpError) -> bool:
    # The second is how a failed allocation shows in a copy to the device.
    return (
        isinstance(error, tf.errors.ResourceExhaustedError)
        or "Dst tensor is not initialized" in error.message
    )


@contextlib.contextmanager
def fitting(device: str) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        if not is_full(error):
            raise
        raise DeviceFullError(
            f"execution.block_size: {device} ran out of memory. Lower the block size, or "
            "execution.threads. A block holds at least one window: if that is too much, use "
            "`patches`, or `execution.device: cpu`."
        ) from error
