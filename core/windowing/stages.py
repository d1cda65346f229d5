"""Runs a part of a program's graph in TensorFlow, on a strip of steps or a tile of examples."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from shardmill.basics.errors import ShardmillError
from shardmill.ops.graph import Level, Node, ancestry, to_compute
from shardmill.ops.program import Program
from shardmill.windowing import devices
from shardmill.windowing.tf_arrays import TensorFlowNamespace

Tensors = dict[Node, Any]
# For each message and the node that it is from, which entries of the tile it is about.
Refusals = dict[tuple[str, Node], np.ndarray]


def _mistake_behind(error: Exception) -> ShardmillError:
    """TensorFlow wraps what is raised while it traces a function."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ShardmillError):
            return ShardmillError(str(cause))
        cause = cause.__context__
    return ShardmillError(f"preprocess: TensorFlow cannot run the ops: {str(error)[-500:].strip()}")


class _Piece:
    """Nodes that are traced as one function, with the tile on the first axis of all tensors."""

    def __init__(self, program: Program, outputs: list[Node], inputs: list[Node], how: str) -> None:
        self._program, self.outputs, self._how = program, outputs, how
        self._constants = [node for node in inputs if node.level == Level.STATIC]
        self._inputs = [node for node in inputs if node.level > Level.STATIC]
        self._messages: list[tuple[str, Node]] = []
        self._lock = threading.Lock()
        self._traced: Callable[..., Any] | None = None

    def _evaluate(self, tensors: list[Any]) -> tuple[list[Any], list[Any]]:
        xp = TensorFlowNamespace()
        known = dict(zip(self._inputs, tensors, strict=True))
        known |= {node: xp.constant(self._program.scope.value(node)) for node in self._constants}
        self._messages = []
        for node in to_compute(self.outputs, known):
            known[node] = node.compute(xp, known)
            self._messages += [(message, node) for _, message in xp.refusals[len(self._messages) :]]
        results = [known[node] for node in self.outputs]
        first = int(self._how == "steps")
        return results, [tf.reduce_any(x, list(range(first, x.shape.rank))) for x, _ in xp.refusals]

    def _over_examples(self, tensors: list[Any]) -> Any:
        # AutoGraph would rewrite users' ops here, and nowhere else.
        body = tf.autograph.experimental.do_not_convert(self._evaluate)
        return tf.vectorized_map(body, tensors, warn=False)

    def __call__(self, given: Tensors, compiled: bool) -> tuple[Tensors, Refusals]:
        tensors = [tf.convert_to_tensor(given[node]) for node in self._inputs]
        with self._lock:
            if self._traced is None:
                body = self._over_examples if self._how == "examples" else self._evaluate
                function = tf.function(body, jit_compile=compiled, autograph=False)
                try:
                    self._traced = function.get_concrete_function(tensors)
                except Exception as error:
                    raise _mistake_behind(error) from error
        try:
            results, flags = self._traced(tensors)
        except tf.errors.OpError as error:
            if devices.is_full(error):
                raise
            reason = next(
                (line for line in error.message.splitlines() if "Error: " in line), error.message
            )
            raise ShardmillError(
                f"preprocess: an op failed in TensorFlow: {reason:.500}"
            ) from error
        refusals: Refusals = {}
        for message, each in zip(self._messages, flags, strict=True):
            if (found := each.numpy()).any():
                refusals[message] = refusals.get(message, False) | found
        return dict(zip(self.outputs, results, strict=True)), refusals


class Stage:
    """XLA compiles what it can. Text, and all that leads up to it, runs before that."""

    def __init__(self, program: Program, outputs: list[Node], level: Level) -> None:
        self.inputs = program.inputs(outputs, level)
        self.outputs = outputs
        given = set(self.inputs)
        own = to_compute(outputs, given)
        # Tensors of different shapes make no tile, so such examples go through one by one.
        self.one_by_one = any(None in node.shape for node in own)
        how = "steps" if level == Level.STEP else "one" if self.one_by_one else "examples"
        loose = [node for node in own if self.one_by_one or not node.compiles]
        early = set(to_compute(loose, given))
        late = [node for node in outputs if node not in early | given]
        needed = [x for x in ancestry(late, (early | given).__contains__) if x in early | given]
        first = list(dict.fromkeys(node for node in (*needed, *outputs) if node in early))
        self._pieces = [
            (_Piece(program, wanted, inputs, how), compiled)
            for wanted, inputs, compiled in (
                (first, program.inputs(first, level), False),
                (late, needed, True),
            )
            if wanted
        ]

    def __call__(self, given: Tensors) -> tuple[Tensors, Refusals]:
        refusals: Refusals = {}
        for piece, compiled in self._pieces:
            results, found = piece(given, compiled)
            given, refusals = given | results, found | refusals
        return {node: given[node] for node in self.outputs}, refusals
