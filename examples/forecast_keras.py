"""Trains a Keras model to forecast temperature six hours ahead, and compares it with persistence.

shardmill demo DIR
python examples/forecast_keras.py DIR
"""

import argparse
from pathlib import Path

import keras
import tensorflow as tf

import shardmill

BATCH_SIZE = 32
EPOCHS = 5


def to_pair(batch: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    """From windows of (batch, 4, lat, lon) to the past changes and the next, with channels last.

    Changes in kelvin and hectopascals are of the order of one, so they need no normalising.
    """
    t2m = tf.transpose(batch["t2m"], [0, 2, 3, 1])
    msl = tf.transpose(batch["msl"], [0, 2, 3, 1]) / 100
    warming, rise = t2m[..., 1:] - t2m[..., :-1], msl[..., 1:] - msl[..., :-1]
    return tf.concat([warming[..., :2], rise[..., :2]], axis=-1), warming[..., 2:]


def main(folder: Path) -> None:
    keras.utils.set_random_seed(0)
    dataset = shardmill.open_dataset(folder / "dataset")
    train = dataset["train"].to_tf(BATCH_SIZE, epochs=None).map(to_pair)  # a new order each epoch
    valid = dataset["valid"].to_tf(BATCH_SIZE, shuffle=False, remainder="keep").map(to_pair)

    model = keras.Sequential(
        [
            keras.layers.Conv2D(16, 3, padding="same", activation="relu"),
            keras.layers.Conv2D(1, 3, padding="same"),
        ]
    )
    model.compile(
        keras.optimizers.Adam(0.01), "mse", metrics=[keras.metrics.RootMeanSquaredError()]
    )
    steps = len(dataset["train"]) // BATCH_SIZE
    model.fit(train, epochs=EPOCHS, steps_per_epoch=steps, shuffle=False, verbose=2)

    _, error = model.evaluate(valid, verbose=0)
    persistence = keras.metrics.RootMeanSquaredError()
    for _, change in valid:
        persistence.update_state(change, tf.zeros_like(change))  # it forecasts no change
    print(f"validation RMSE of the model:   {error:.3f} K")
    print(f"validation RMSE of persistence: {persistence.result():.3f} K")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", metavar="DIR", type=Path, help="a folder of `shardmill demo`")
    main(parser.parse_args().folder)
