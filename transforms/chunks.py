"""Takes the chunks of a user's own xarray-beam pipeline into a build."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
import numpy as np
import xarray

from shardmill.basics.errors import ShardmillError
from shardmill.building import handover
from shardmill.building.run import Run
from shardmill.building.worker import Worker
from shardmill.config.loading import ConfigLike, load_config
from shardmill.planning.plan import Plan
from shardmill.planning.tasks import list_tasks
from shardmill.sources.catalog import Catalog
from shardmill.sources.files import Files
from shardmill.sources.opening.members import member_of_template
from shardmill.store.folders import open_folder
from shardmill.transforms.blocks import Chunk
from shardmill.transforms.elements import BlockKey
from shardmill.transforms.runners import runner_kind
from shardmill.transforms.threads import marking_mistakes
from shardmill.updating.update import first_update


class ChunksToBlocks(beam.PTransform):
    """From any `(xarray_beam.Key, xarray.Dataset)` chunks to the blocks that `WindowBlocks` takes.

    It stands in for `PlanBuild`, `ListBlocks` and `ReadBlocks`. `template` describes the whole
    dataset, as for `xarray_beam.ChunksToZarr`: only its coordinates and static variables are read.
    The config needs no `source.path`. The plan is made and stored as the graph is built.
    """

    def __init__(self, config: ConfigLike, template: xarray.Dataset) -> None:
        super().__init__()
        if isinstance(config, Mapping):
            config = {**config, "source": {"path": "chunks://template", **config.get("source", {})}}
        config = load_config(config)
        if config.source.trajectories or any(split.path for split in config.splits.values()):
            raise ShardmillError(
                "ChunksToBlocks takes one dataset and no files, so neither `source.trajectories` "
                "nor a split's `path`. Use source.series_dims, and splits by time or series."
            )
        if config.join or config.source.forecast:
            raise ShardmillError(
                "ChunksToBlocks takes one plain dataset, so neither `join` nor `source.forecast`. "
                "Write the chunks to Zarr, and build from there."
            )
        member = member_of_template(template, config.source)
        self._plan = Plan.draft(config, Catalog(Files(None), [member], member.notes.warnings))
        source = config.source
        changes = source.modules() or source.rename or source.missing_values or source.resample
        if self._plan.needs_survey or changes:
            raise ShardmillError(
                "ChunksToBlocks sees each value only once, too late for `source.prepare`, "
                "`prepare_file`, `rename`, `missing_values` and `resample`, or for a config that "
                "needs a survey. Do that in your own steps, or write the chunks to Zarr and build "
                "from there."
            )

    def expand(self, chunks: Any) -> Any:
        plan = self._plan
        del self._plan  # or Beam would pickle it into the graph, with this transform
        path = plan.config.output.path
        update = first_update(
            plan, max(open_folder(path).versions(), default=0) + 1, has_own_steps=True
        )
        run = handover.begin_run(plan, update, runner_kind(chunks.pipeline), None)
        # A slab with none of the source's values would never arrive.
        run = handover.start(run, plan, update, in_slabs=False)
        return (
            chunks
            | "Cut" >> beam.ParDo(_Share(_cut), run)
            | beam.GroupByKey()
            | "Join" >> beam.ParDo(_Share(_join), run).with_output_types(Chunk)
        )


class _Blocks:
    """A run's tasks, and their starts and stops along each dimension that they are cut in."""

    def __init__(self, run: Run) -> None:
        with Worker(run) as worker:
            self.run, self.member = run, worker.job.source.first
            self.tasks = list(list_tasks(worker.job))
        self.bounds = {
            dim: np.array([(task.box[dim].start, task.box[dim].stop) for task in self.tasks]).T
            for dim in self.tasks[0].box
        }


class _Share(beam.DoFn):
    def __init__(self, work: Callable[[Any, _Blocks], Iterator[Any]]) -> None:
        self._work = work

    def setup(self) -> None:
        self._blocks = functools.cache(_Blocks)

    def process(self, element: Any, run: Run) -> Iterator[Any]:
        yield from self._work(element, self._blocks(run))


def _cut(element: Chunk, blocks: _Blocks) -> Iterator[tuple[int, Any]]:
    """Each block's share of each variable, with the places that it has in the block."""
    key, chunk = element
    member, bounds = blocks.member, blocks.bounds
    for name in member.variables.keys() & chunk.variables.keys():
        variable = chunk.variables[name].to_base_variable()
        if any(offset and dim not in variable.dims for dim, offset in key.offsets.items()):
            continue  # each chunk along a dimension that the variable lacks repeats it
        taken, places = {}, {}
        near = np.ones(len(blocks.tasks), bool)
        for dim in map(str, variable.dims):
            wanted = member.view.indexers.get(dim, slice(0, member.dataset.sizes.get(dim, 0)))
            indices = np.r_[wanted] - key.offsets.get(dim, 0)
            if dim in bounds and bounds[dim].max() > len(indices):  # patches that wrap around
                indices = np.tile(indices, 2)
            places[dim] = np.flatnonzero((indices >= 0) & (indices < variable.sizes[dim]))
            taken[dim] = indices[places[dim]]
            if dim in bounds:
                near &= np.diff(places[dim].searchsorted(bounds[dim]), axis=0)[0] > 0
        for number in np.flatnonzero(near).tolist():
            own, at = dict(taken), dict(places)
            for dim in bounds.keys() & own.keys():
                first, stop = bounds[dim][:, number]
                inside = slice(*places[dim].searchsorted([first, stop]))
                own[dim], at[dim] = taken[dim][inside], places[dim][inside] - first
            yield number, (name, at, variable.isel(own).compute())


def _join(grouped: tuple[int, Iterable[Any]], blocks: _Blocks) -> Iterator[Chunk]:
    number, shares = grouped
    member, task = blocks.member, blocks.tasks[number]
    sizes = dict(member.dataset.sizes) | {dim: at.stop - at.start for dim, at in task.box.items()}
    variables, covered = {}, {}
    for name, planned in member.variables.items():
        shape = [sizes[dim] for dim in planned.dims]
        variables[name] = xarray.Variable(planned.dims, np.empty(shape, planned.dtype))
        covered[name] = xarray.Variable(planned.dims, np.zeros(shape, np.uint8))
    for name, places, values in shares:
        variables[name][places] = values
        covered[name][places] += 1
    with marking_mistakes():
        for name, counts in covered.items():
            if (counts.values != 1).any():
                first = member.timeline.axis.format(task.box[member.dim].start)
                raise ShardmillError(
                    f"The chunks do not hold each value of `{name}` exactly once, in the block "
                    f"from {first}. They must cover the template, without overlap."
                )
    yield BlockKey(blocks.run, task), xarray.Dataset(variables)
