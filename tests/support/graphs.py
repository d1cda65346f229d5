"""Small simulations in the SequenceExample layout, and the pairs that a plain loop cuts."""

from pathlib import Path

import numpy as np

from support.trajectories import write_sequence_examples


def simulations(sizes, dtype="float64", edges=True, context=True, seed=0) -> list[dict]:
    """One for each (steps, nodes). Only the first has the particle type 3."""
    random, runs = np.random.default_rng(seed), []
    for number, (steps, nodes) in enumerate(sizes):
        run = {
            "key": np.int64(10 + number),
            "position": random.normal(size=(steps, nodes, 2)).astype(dtype),
            "particle_type": np.arange(nodes) % 2 * (3 if number == 0 else 5),
        }
        if edges:
            run["senders"], run["receivers"] = random.integers(nodes, size=(2, 2 * nodes - 1))
        if context:
            run["step_context"] = random.uniform(1, 2, (steps, 3)).astype(dtype)
        runs.append(run)
    return runs


def write_folder(folder: Path, runs: list[dict], split="train") -> Path:
    """Returns the split's file."""
    folder.mkdir(parents=True, exist_ok=True)
    return Path(write_sequence_examples(folder / f"{split}.tfrecord", runs))


def one_step_pairs(runs: list[dict], inputs: int, targets: int = 1) -> list[dict]:
    """In order of trajectory and time. The target is under `target`."""
    longest, pairs = max(len(run["position"]) for run in runs), []
    for run in runs:
        position, none = run["position"].transpose(1, 0, 2), np.zeros(0, np.int64)
        for stop in range(inputs, position.shape[1] - targets + 1):
            pair = {
                "position": position[:, stop - inputs : stop],
                "target": position[:, stop : stop + targets],
                "particle_type": run["particle_type"],
                "senders": run.get("senders", none),
                "receivers": run.get("receivers", none),
            }
            if "step_context" in run:
                history = np.zeros((longest - 1, 3), position.dtype)
                history[:stop] = run["step_context"][:stop]
                pair["step_context"] = history.reshape(1, -1)
            pairs.append(pair)
    return pairs


def joined(pairs: list[dict], offset_edges=True) -> dict:
    nodes = np.array([len(pair["position"]) for pair in pairs])
    edges = np.array([len(pair["senders"]) for pair in pairs])
    batch = {key: np.concatenate([pair[key] for pair in pairs]) for key in pairs[0]}
    if offset_edges:
        for key in ("senders", "receivers"):
            batch[key] += np.repeat(nodes.cumsum() - nodes, edges)
    return batch | {"n_particles_per_example": nodes, "n_edges_per_example": edges}


def assert_holds(actual: dict, expected: dict) -> None:
    """Each expected key is there, with its type, shape and values."""
    for key, values in expected.items():
        np.testing.assert_array_equal(np.asarray(actual[key]), values, key, strict=True)
