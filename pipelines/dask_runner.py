"""Beam's Dask runner, with a client that is closed afterwards, and a bound on a worker's memory."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import dask
import distributed
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor
from apache_beam.runners.dask import dask_runner
from apache_beam.runners.dask.overrides import dask_overrides
from apache_beam.runners.runner import PipelineResult, PipelineState
from distributed.deploy.utils import nprocesses_nthreads

from shardmill.basics.errors import ShardmillError
from shardmill.transforms.threads import Threaded

_log = logging.getLogger("shardmill")
# Each GroupByKey costs the scheduler up to 32 tasks a partition, and then as many again.
_MOST_PARTITIONS = 1024
_PARTITIONS_PER_THREAD = 8


class DaskRunner(dask_runner.DaskRunner):
    """Returns when the pipeline has ended."""

    _width = 1

    def apply(self, transform: Any, input: Any, options: Any) -> Any:
        if isinstance(transform, beam.Create):  # `run_pipeline` gets a graph without composites
            self._width = max(self._width, len(transform.values))
        return super().apply(transform, input, options)

    def run_pipeline(self, pipeline: beam.Pipeline, options: Any) -> PipelineResult:
        given = options.view_as(dask_runner.DaskOptions).get_all_options(
            drop_default=True, current_only=True
        )
        partitions = {x: given.pop(x) for x in ("npartitions", "partition_size") if x in given}
        given.pop("lazy_side_inputs", None)
        pipeline.replace_all(dask_overrides())
        pipeline.visit(_Fusion())
        with _quiet(), _connect(given) as client:
            threads = sum(client.nthreads().values())
            if not threads:
                _log.info("Waiting for a Dask worker")
            most = min(max(4, threads) * _PARTITIONS_PER_THREAD, _MOST_PARTITIONS)
            bags = self.to_dask_bag_visitor(partitions or {"npartitions": min(self._width, most)})
            # Without a default client, a bag would shuffle through one machine's disk.
            with dask.config.set({"dataframe.shuffle.method": "tasks"}):
                pipeline.visit(bags)
            with _explaining():
                client.compute(*dask.optimize(list(bags.bags.values())[-1])).result()
        return PipelineResult(PipelineState.DONE)


class _Fusion(PipelineVisitor):
    """Joins reading, the kernel and sending, as a Dask step holds all of its partition's output."""

    def visit_transform(self, step: AppliedPTransform) -> None:
        if _streams(step) and _streams(before := step.inputs[0].producer):
            step.transform.fn = _Chain(before.transform.fn, step.transform.fn)
            step.replace_inputs(before.main_inputs)


def _streams(step: AppliedPTransform) -> bool:
    return isinstance(getattr(step.transform, "fn", None), Threaded | _Chain)


class _Chain(beam.DoFn):
    def __init__(self, first: Any, second: Any) -> None:
        self._first, self._second = first, second

    def setup(self) -> None:
        self._first.setup()
        self._second.setup()

    def teardown(self) -> None:
        self._first.teardown()
        self._second.teardown()

    def start_bundle(self) -> None:
        self._first.start_bundle()
        self._second.start_bundle()

    def _onward(self, elements: Iterable[Any]) -> Iterator[Any]:
        for element in elements:
            yield from self._second.process(element)

    def process(self, element: Any) -> Iterator[Any]:
        return self._onward(self._first.process(element))

    def finish_bundle(self) -> Iterator[Any]:
        rest = self._onward(each.value for each in self._first.finish_bundle())
        yield from map(beam.window.GlobalWindows.windowed_value, rest)
        yield from self._second.finish_bundle()


@contextlib.contextmanager
def _connect(given: dict[str, Any]) -> Iterator[distributed.Client]:
    with contextlib.ExitStack() as stack:
        if not (place := given.get("address") or given.get("scheduler_file")):
            given = given | {"address": stack.enter_context(_local_cluster())}
        try:
            # As the default client, it would take over the caller's own Dask computations.
            client = distributed.Client(**given, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ShardmillError(
                f"--dask_client_address: no Dask scheduler answers at {place} ({error}). Start "
                "one there, or leave the address out to start a cluster on this machine."
            ) from None
        yield stack.enter_context(contextlib.closing(client))


def _local_cluster() -> distributed.LocalCluster:
    return distributed.LocalCluster(
        n_workers=nprocesses_nthreads()[0],
        threads_per_worker=1,  # a task has its own pool of threads
        memory_limit=0,  # Dask can spill none of it, and would pause a worker for good
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # it serves HTTP in any case
        silence_logs=logging.CRITICAL,
    )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Dask has a handler of its own, which would print the traceback of a user's mistake."""
    logger = logging.getLogger("distributed")
    with contextlib.ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        yield


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker:
        raise ShardmillError(
            "Dask's workers died several times at one task, most likely for lack of memory. Lower "
            "execution.block_size or execution.threads, or raise the workers' --memory-limit."
        ) from None
    except distributed.client.FutureCancelledError as error:
        raise ShardmillError(f"The Dask cluster gave up the build: {error}") from None
