"""With the truth for predictions, a rollout's inputs are those of the later example."""

import numpy as np
import pytest
import tensorflow as tf
import torch

from support.errors import refused
from support.forecasting import OPS, atmosphere
from support.workspace import Workspace

STATE = ["t2m", "z", "rain"]
PARTS = {
    "inputs": {"offsets": [-1, 0], "variables": [*STATE, "tide", "orog"]},
    "targets": {"offsets": [1, 2, 3], "variables": STATE},
    "forcings": {"offsets": [1, 2, 3], "variables": ["tide"]},
}
FORCED = "log1p(key='rain') | normalize | difference(scale=True) | time_features | solar"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("rollout")).train(
        atmosphere(10),
        window={"parts": PARTS},
        splits={"train": {"shuffle": False}},
        patches={"size": {"lon": 2}},
        statistics={"per": ["lon", "level"]},
        output={"layout": "frames"},
    )


def whole_batch(split):
    return next(iter(split.loader(len(split), shuffle=False)))


def truth(batch, steps):
    return {key: x[:, :steps] for key, x in batch.items() if key.startswith("targets/")}


@pytest.mark.parametrize("steps", [1, 2, 3])
@pytest.mark.parametrize(
    "ops",
    [
        None,
        FORCED,
        f"{FORCED} | stack_channels(key=['*/*'])",
        "normalize | time_features | difference | stack_channels(key='inputs/*')",
    ],
)
def test_the_truth_leads_to_the_later_examples_inputs(plain, ops, steps):
    split = plain.with_ops(ops)
    batch = whole_batch(split)
    moved = split.next_inputs(truth(batch, steps), batch)
    assert moved.keys() == {k for k in batch if k.startswith("inputs/") and k != "inputs/orog"}
    for key, values in moved.items():  # two patches to a step
        assert values.dtype == batch[key].dtype
        np.testing.assert_allclose(values[: -2 * steps], batch[key][2 * steps :], 1e-5, 1e-5)


def test_predictions_stand_in_for_the_truth_but_not_for_forcings(plain):
    split = plain.with_ops(f"{FORCED} | stack_channels")
    batch, names = whole_batch(split), split.schema["inputs/channels"].channels
    no_change = np.zeros_like(batch["targets/channels"][:, :2])
    moved = split.next_inputs({"targets/channels": no_change}, batch)["inputs/channels"]
    for n, name in enumerate(names):
        own = batch["inputs/channels"][..., n]
        expected = own[:-4, [1, 1]] if name.partition("_")[0] in STATE else own[4:]
        np.testing.assert_allclose(moved[:-4, ..., n], expected, 1e-5, 1e-5, err_msg=name)


def test_gradients_pass_through_in_pytorch_and_tensorflow(plain):
    split = plain.with_ops(OPS)
    batch = whole_batch(split)
    first = batch["targets/channels"][:, :1]

    def total(predictions, batch):
        return split.next_inputs({"targets/channels": predictions}, batch)["inputs/channels"]

    expected = total(first, batch)
    slope = (total(first + 1, batch) - expected)[:, 1:, ..., :4]
    tensor = torch.tensor(first, requires_grad=True)
    found = total(tensor, {key: torch.as_tensor(x) for key, x in batch.items()})
    found.sum().backward()
    np.testing.assert_allclose(found.detach(), expected, 1e-5, 1e-5)
    np.testing.assert_allclose(tensor.grad, slope, 1e-3)
    with tf.GradientTape() as tape:
        found = total(variable := tf.Variable(first), tf.nest.map_structure(tf.constant, batch))
    np.testing.assert_allclose(found, expected, 1e-5, 1e-5)
    np.testing.assert_allclose(tape.gradient(found, variable), slope, 1e-3)


def test_what_a_rollout_lacks_is_named(plain):
    batch = whole_batch(plain)
    without = {key: x for key, x in batch.items() if key != "forcings/tide"}
    with refused("`inputs/tide` now needs `tide` at the offset 1", "forcing"):
        plain.next_inputs(truth(batch, 1), without)
    with refused("`targets/t2m` has the shape", "or fewer steps"):
        plain.next_inputs({"targets/t2m": batch["targets/t2m"][:, 0]}, batch)
    with refused("no key of the batch ends before"):
        plain.next_inputs({"inputs/t2m": batch["inputs/t2m"]}, batch)
    with refused("their whole batch"):
        plain.next_inputs(truth(batch, 1), plain[0])


def test_the_truth_never_fills_a_step_that_is_not_predicted(plain):
    offsets = {"inputs": [-1, 0], "targets": [2], "more": [1, 2]}
    parts = {name: {"offsets": x, "variables": ["t2m"]} for name, x in offsets.items()}
    split = plain.with_window(parts=parts)
    batch = whole_batch(split)
    with refused("needs `t2m` at the offset 1"):
        split.next_inputs(truth(batch, 1), batch)


def test_predictions_in_numpy_go_with_a_batch_of_tensors(plain):
    split = plain.with_ops(OPS)
    batch = whole_batch(split)
    tensors = {key: torch.as_tensor(x) for key, x in batch.items()}
    expected = split.next_inputs(truth(batch, 1), batch)["inputs/channels"]
    for given in (first := batch["targets/channels"][:, :1], first.tolist()):
        found = split.next_inputs({"targets/channels": given}, tensors)["inputs/channels"]
        np.testing.assert_array_equal(found, expected)


def test_a_rollout_is_traced_unless_examples_differ_in_their_scales(plain):
    batch = whole_batch(plain)

    def traced(split):
        own = whole_batch(split)
        return tf.function(lambda x: split.next_inputs(truth(x, 1), x), autograph=False)(own)

    found = traced(plain.with_ops("difference"))["inputs/t2m"]
    np.testing.assert_allclose(found[:-2], batch["inputs/t2m"][2:], 1e-6)
    with refused("inside `tf.function`"):
        traced(plain.with_ops(OPS))


@pytest.mark.parametrize("where", ["build", "reader"])
def test_a_patchs_padding_stays_whatever_is_predicted_there(workspace, where):
    ops = "normalize | difference(scale=True) | time_features | stack_channels(key=['*/*'])"
    split = workspace.train(
        atmosphere(7),
        window={"parts": PARTS},
        shuffle=False,
        patches={"size": {"lat": 3, "lon": 3}, "edge": "pad"},
        statistics=True,
        preprocess=ops if where == "build" else None,
    ).with_ops(None if where == "build" else ops)
    batch = whole_batch(split)
    first = batch["targets/channels"][:, :1] + ~batch["_inside"][:, None, ..., None]
    for convert in (np.asarray, torch.as_tensor, tf.constant):
        moved = split.next_inputs({"targets/channels": convert(first)}, batch)["inputs/channels"]
        np.testing.assert_allclose(moved[:-4], batch["inputs/channels"][4:], 1e-5, 1e-5)
