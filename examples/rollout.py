"""Trains a model on its own forecasts, and scores a day's rollout against the source.

shardmill demo DIR
python examples/rollout.py DIR    # needs PyTorch and xskillscore
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import xarray as xr
import xskillscore

import shardmill

OPS = "normalize | difference(scale=True) | time_features(local=True) | stack_channels"
TARGETS = "targets/channels"


def window(steps: int) -> dict:
    targets = {"offsets": {"from": 1, "to": steps}}
    return {"parts": {"inputs": {"offsets": [-1, 0]}, "targets": targets}}


def roll_out(model: torch.nn.Module, split: shardmill.Split, batch: dict) -> torch.Tensor:
    """Predicts each target step in turn: (batch, steps, lat, lon, channels)."""
    steps, inputs = [], batch["inputs/channels"]
    for _ in split.schema[TARGETS].offsets:
        if steps:  # predicted fields, and the time of day as it then is
            inputs = split.next_inputs({TARGETS: torch.stack(steps, 1)}, batch)["inputs/channels"]
        past = torch.cat([inputs[:, 1], 10 * (inputs[:, 1] - inputs[:, 0])], dim=-1)
        steps.append(model(past.movedim(-1, 1)).movedim(1, -1))
    return torch.stack(steps, 1)


def main(folder: Path) -> None:
    overrides = [f"output.path={folder / 'frames'}", "output.layout=frames", "statistics=true"]
    result = shardmill.build(shardmill.load_config(folder / "config.yaml", overrides))
    dataset = shardmill.open_dataset(result.path)
    train = dataset["train"].with_window(window(2)).with_ops(OPS)
    valid = dataset["valid"].with_window(window(4)).with_ops(OPS)

    torch.manual_seed(0)
    names = train.schema[TARGETS].channels
    fields = [names.index("msl"), names.index("t2m")]  # the other channels are known ahead
    model = torch.nn.Sequential(
        torch.nn.Conv2d(2 * len(names), 16, 3, padding="same"),
        torch.nn.ReLU(),
        torch.nn.Conv2d(16, len(names), 1),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for batch in train.to_torch(16, epochs=2):
        errors = roll_out(model, train, batch) - batch[TARGETS]
        optimizer.zero_grad()
        errors[..., fields].square().mean().backward()
        optimizer.step()

    with torch.no_grad():
        forecasts = [
            valid.to_forecast({TARGETS: roll_out(model, valid, batch)}, batch)
            for batch in valid.to_torch(64, shuffle=False, remainder="keep")
        ]
    forecast = xr.concat(forecasts, "example")
    forecast.to_netcdf(folder / "forecast.nc")

    source = xr.open_zarr(folder / "weather.zarr", consolidated=False)["t2m"].load()
    truth = source.sel(time=forecast["valid_time"]).drop_vars("time")
    area = np.cos(np.radians(truth["lat"])).broadcast_like(truth.isel(lead_time=0, drop=True))
    persistence = source.sel(time=forecast["time"]).broadcast_like(truth)
    for name, values in {"the model": forecast["t2m"], "persistence": persistence}.items():
        rmse = xskillscore.rmse(values, truth, dim=["example", "lat", "lon"], weights=area)
        print(f"RMSE of {name} after 6 to 24 hours:", *rmse.values.round(3), "K")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", metavar="DIR", type=Path, help="a folder of `shardmill demo`")
    main(parser.parse_args().folder.absolute())
