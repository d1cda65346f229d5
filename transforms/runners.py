"""What the steps need to know of the runner."""

from typing import Any

import apache_beam as beam

from shardmill.remote.secrets import require_no_secrets


def runner_kind(pipeline: beam.Pipeline) -> str:
    name = type(pipeline.runner).__name__
    if "Dataflow" in name:
        return "dataflow"
    return "local" if "Direct" in name or name == "FnApiRunner" else "other"


def root(pipeline: Any, name: str, width: int = 1) -> Any:
    """Elements of which just one is false. On Dask, their number is every later step's width."""
    if "Dask" in type(getattr(pipeline, "pipeline", pipeline).runner).__name__:  # no `Impulse`
        return pipeline | name >> beam.Create(range(width))
    return pipeline | name >> beam.Impulse()


def require_fit_for_graph(storage_options: dict[str, Any], pipeline: beam.Pipeline) -> None:
    """A remote runner stores the graph, with all that its steps hold."""
    if runner_kind(pipeline) != "local":
        require_no_secrets(storage_options)
