"""Trains with Lightning on two processes, and goes on from the last checkpoint if there is one.

shardmill demo DIR
python examples/resume_lightning.py DIR --steps 50   # stops in the second epoch
python examples/resume_lightning.py DIR              # goes on with the next batch
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import shardmill

Batch = dict[str, torch.Tensor]


class Forecaster(lightning.LightningModule):
    """From two changes of temperature to the next."""

    def __init__(self, split: shardmill.Split) -> None:
        super().__init__()
        self.split, self.net = split, torch.nn.Conv2d(2, 1, 3, padding="same")

    def train_dataloader(self) -> Iterable[Batch]:
        # Without a DataLoader around it, Lightning sets its epoch, and saves and loads its place.
        return self.split.to_torch(32, worker_index="auto")

    def training_step(self, batch: Batch) -> torch.Tensor:
        with open(Path(self.trainer.default_root_dir) / f"seen-{self.global_rank}.txt", "a") as log:
            print(self.current_epoch, *batch["_id"].tolist(), file=log)
        changes = batch["t2m"].diff(dim=1)
        return torch.nn.functional.mse_loss(self.net(changes[:, :2]), changes[:, 2:])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.01)


def main(folder: Path, steps: int) -> None:
    run = folder / "lightning"
    run.mkdir(exist_ok=True)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        max_epochs=3,
        max_steps=steps,
        default_root_dir=run,
        logger=False,
        callbacks=ModelCheckpoint(run, every_n_train_steps=10, save_last=True),
    )
    trainer.fit(Forecaster(shardmill.open_dataset(folder / "dataset")["train"]), ckpt_path="last")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", metavar="DIR", type=Path, help="a folder of `shardmill demo`")
    parser.add_argument("--steps", type=int, default=-1, help="stop after this many in all")
    main(**vars(parser.parse_args()))
