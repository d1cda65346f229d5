"""Epochs and checkpoints under PyTorch's `DataLoader`, torchdata's, and Lightning."""

import copy
import itertools
import os
import pickle
import subprocess
import sys

import pytest

from support.errors import refused
from support.manual import ROOT
from support.processes import TIMEOUT, on_loopback_only, run_script
from support.sources import counting_source

torch = pytest.importorskip("torch")
DataLoader = torch.utils.data.DataLoader
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*fork", "ignore:This DataLoader will create", "ignore:.*set_vital"
)
SIZE, STEPS = 32, 7


@pytest.fixture(scope="module")
def split(space):
    """7 batches of 32, in the folder and with the shape that the example expects."""
    source = counting_source(SIZE * STEPS + 3).expand_dims({"lat": 2, "lon": 2}, axis=(1, 2))
    space.output = space.root / "dataset"
    space.build(source, window={"size": 4}, output={"shards": 1})
    return space.open()["train"]


@pytest.fixture(scope="module")
def expected(split):
    """The batches of four epochs."""
    return ids(split.loader(SIZE, epochs=4))


def ids(batches) -> list[list[int]]:
    return [batch["_id"].tolist() for batch in batches]


def in_epochs(dataset, batches, epochs) -> list[list[int]]:
    return [each for epoch in epochs for each in dataset.set_epoch(epoch) or ids(batches)]


@pytest.mark.parametrize("method", ["loader", "to_torch"])
def test_passes_start_at_the_epoch_that_was_set(split, expected, method):
    batches = getattr(split, method)(SIZE, epochs=2)
    batches.set_epoch(2)
    assert ids(batches) == ids(batches) == expected[14:]
    assert len(batches) == 14
    for epoch in (-1, 1.5, None):
        with refused("epoch must be a whole number"):
            batches.set_epoch(epoch)


@pytest.mark.parametrize("method", ["loader", "to_torch"])
@pytest.mark.parametrize(("count", "epochs"), [(0, [1, 2]), (3, [1, 2]), (7, [1, 2]), (7, [2])])
def test_a_state_keeps_its_place_when_its_epoch_is_set(split, expected, method, count, epochs):
    first, second = (getattr(split, method)(SIZE) for _ in range(2))
    first.set_epoch(1)
    list(itertools.islice(first, count))
    second.load_state_dict(first.state_dict())
    assert len(second) == STEPS
    assert in_epochs(second, second, epochs) == expected[7 + count : 21]


def test_a_given_state_holds_until_another_epoch_is_set(split, expected):
    loader = split.loader(SIZE)
    loader.set_epoch(1)
    batches = split.to_torch(SIZE, state=loader.state_dict() | {"step": 9})
    assert ids(batches) == ids(batches) == expected[9:14]
    assert in_epochs(batches, batches, [1, 2]) == expected[9:21]


@pytest.mark.parametrize(("method", "kept"), [("fork", False), ("fork", True), ("spawn", True)])
def test_the_epoch_reaches_a_dataloaders_workers(split, expected, method, kept):
    original = split.to_torch(SIZE)
    dataset = pickle.loads(pickle.dumps(original))
    options = {"multiprocessing_context": method, "persistent_workers": kept, "timeout": 90}
    batches = DataLoader(dataset, None, num_workers=2, **options)
    assert in_epochs(dataset, batches, [1, 2, 3]) == expected[7:]
    assert ids(original) == expected[:7]


def test_a_state_that_workers_would_miss_is_refused(split):
    dataset = split.to_torch(SIZE)
    state, batches = dataset.state_dict(), DataLoader(dataset, None, num_workers=1)
    next(iter(batches))
    with refused("state_dict", "StatefulDataLoader"):
        dataset.state_dict()
    dataset.load_state_dict(state)
    with refused("load_state_dict", "state="):
        next(iter(batches))


def stateful(dataset, workers, kept=False):
    module = pytest.importorskip("torchdata.stateful_dataloader")
    return module.StatefulDataLoader(dataset, None, num_workers=workers, persistent_workers=kept)


@pytest.mark.parametrize(("workers", "kept"), [(0, False), (2, False), (3, True)])
def test_torchdata_resumes_anywhere_in_an_epoch(split, expected, workers, kept):
    first = stateful(split.to_torch(SIZE), workers, kept)
    first.dataset.set_epoch(1)
    states = [copy.deepcopy(first.state_dict()) for _ in first]
    ended = first.state_dict()
    cases = [(states[0], 8, 1), (states[5], 13, 1), (states[6], 14, 2), (ended, 14, 2)]
    for state, done, epoch in cases:
        second = stateful(split.to_torch(SIZE), workers, kept)
        second.load_state_dict(state)
        assert in_epochs(second.dataset, second, range(epoch, 3)) == expected[done:21]


@pytest.mark.parametrize("workers", [0, 2])
def test_torchdata_resumes_twice_in_a_pass_of_several_epochs(split, expected, workers):
    state, seen = {}, []
    for count in (7, 4, None):
        batches = stateful(split.to_torch(SIZE, epochs=4), workers)
        batches.load_state_dict(state)
        seen += ids(itertools.islice(batches, count))
        state = batches.state_dict()
    assert seen == expected == ids(batches)


def test_auto_imports_no_torch_in_a_process_on_its_own(space, split):
    script = """
    import shardmill
    loader = shardmill.open_dataset("dataset")["train"].loader(32, worker_index="auto")
    answer = [len(next(iter(loader))["_id"]), "torch" in sys.modules]
    """
    assert run_script(script, None, cwd=space.root) == [32, False]


def test_auto_follows_the_process_group_and_refuses_to_precede_it(split, monkeypatch):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    early = split.to_torch(SIZE, "auto")
    monkeypatch.setenv("WORLD_SIZE", "3")
    with refused("before the process group"):
        split.loader(SIZE, "auto")
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=1, world_size=3)
    try:
        assert ids(split.to_torch(SIZE, "auto")) == ids(split.loader(SIZE, 1, 3))
        with refused("before the process group"):
            iter(early)
        with refused("worker_count", "finds 3"):
            split.loader(SIZE, "auto", 2)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes_from_the_end_of_an_epoch(split, expected, tmp_path):
    lightning = pytest.importorskip("lightning")
    Checkpoint = lightning.pytorch.callbacks.ModelCheckpoint

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def training_step(self, batch):
            self.seen += ids([batch])
            return self.weight**2

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    def fit(checkpoint, *callbacks):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        options = {"callbacks": list(callbacks), "enable_checkpointing": bool(callbacks)}
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=4, **quiet, **options)
        trainer.fit(model := Model(), split.to_torch(SIZE), ckpt_path=checkpoint)
        return model.seen

    after_epochs = Checkpoint(tmp_path, "epoch-{step}", save_top_k=-1)
    assert fit(None, after_epochs) == expected
    fit(None, Checkpoint(tmp_path, "batch-{step}", save_top_k=-1, every_n_train_steps=STEPS))
    for name in ("epoch", "batch"):
        assert fit(tmp_path / f"{name}-step=14.ckpt") == expected[14:]


@pytest.mark.slow
def test_lightning_on_two_processes_resumes_in_mid_epoch(space, split, expected):
    pytest.importorskip("lightning")

    def seen_after(*arguments):
        script = [sys.executable, ROOT / "examples/resume_lightning.py", space.root, *arguments]
        done = subprocess.run(
            [*on_loopback_only(), *script],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"},
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        assert done.returncode == 0, done.stderr
        logs = [(space.root / f"lightning/seen-{rank}.txt").read_text() for rank in range(2)]
        rows = [[list(map(int, line.split())) for line in log.splitlines()] for log in logs]
        return [(a[0], sorted(a[1:] + b[1:])) for a, b in zip(*rows, strict=True)]

    steps = [(step // STEPS, sorted(batch)) for step, batch in enumerate(expected[:21])]
    assert seen_after("--steps", "10") == steps[:10]
    assert seen_after() == steps
    assert len({tuple(batch) for _, batch in steps}) == 21
