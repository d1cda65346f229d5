"""Trains a PyTorch model to forecast temperature six hours ahead, and compares it with persistence.

shardmill demo DIR
python examples/forecast_torch.py DIR
"""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch.utils.data import DataLoader

import shardmill

BATCH_SIZE = 32
EPOCHS = 5

Batch = dict[str, torch.Tensor]


def to_pair(batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """From windows of (batch, 4, lat, lon) to the past changes and the next, with channels first.

    Changes in kelvin and hectopascals are of the order of one, so they need no normalising.
    """
    warming, rise = batch["t2m"].diff(dim=1), batch["msl"].diff(dim=1) / 100
    return torch.cat([warming[:, :2], rise[:, :2]], dim=1), warming[:, 2:]


@torch.no_grad()
def rmse(
    forecast: Callable[[torch.Tensor], torch.Tensor | float], batches: Iterable[Batch]
) -> float:
    errors = torch.cat([forecast(past) - change for past, change in map(to_pair, batches)])
    return errors.square().mean().sqrt().item()


def main(folder: Path) -> None:
    torch.manual_seed(0)
    dataset = shardmill.open_dataset(folder / "dataset")
    train = dataset["train"].to_torch(BATCH_SIZE, epochs=EPOCHS)  # a new order each epoch
    valid = dataset["valid"].to_torch(BATCH_SIZE, shuffle=False, remainder="keep")

    model = torch.nn.Sequential(
        torch.nn.Conv2d(4, 16, 3, padding="same"),
        torch.nn.ReLU(),
        torch.nn.Conv2d(16, 1, 3, padding="same"),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for step, batch in enumerate(DataLoader(train, batch_size=None)):  # they are batches already
        past, change = to_pair(batch)
        loss = torch.nn.functional.mse_loss(model(past), change)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 40 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    print(f"validation RMSE of the model:   {rmse(model, valid):.3f} K")
    print(f"validation RMSE of persistence: {rmse(lambda past: 0.0, valid):.3f} K")  # no change


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", metavar="DIR", type=Path, help="a folder of `shardmill demo`")
    main(parser.parse_args().folder)
