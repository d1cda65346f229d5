"""Planning, inside the graph: a template is launched again on newer data."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions

from shardmill.arithmetic.selectors import Selector
from shardmill.basics.errors import ShardmillError
from shardmill.building import handover
from shardmill.building.passes import draft_work, plan_copy, to_copy
from shardmill.building.run import Run
from shardmill.config.loading import ConfigLike, load_config
from shardmill.config.model import Config
from shardmill.planning import survey
from shardmill.planning.plan import Plan
from shardmill.planning.selecting import selected
from shardmill.store.build_ids import new_build_id
from shardmill.transforms.passes import copied, merged, surveyed
from shardmill.transforms.runners import require_fit_for_graph, runner_kind
from shardmill.transforms.threads import marking_mistakes
from shardmill.updating import update as updating
from shardmill.updating.update import Update

_WIDTHS = (8, 4096)
# By build: the launcher's draft, for a first step that runs in the launcher's own process.
_drafts: dict[str, tuple[Plan, Update]] = {}


def forget_draft(build: str) -> None:
    _drafts.pop(build, None)


@dataclasses.dataclass(frozen=True)
class _Job:
    config: Config
    selector: Selector | None
    build: str | None  # if None, each launch makes up its own
    full: bool
    has_own_steps: bool
    runner: str = ""

    def draft(self) -> tuple[Plan, Update]:
        return _drafts.pop(self.build or "", None) or updating.begin(
            self.config, full=self.full, has_own_steps=self.has_own_steps
        )

    def begin(self) -> tuple[Run, Plan, Update]:
        plan, update = self.draft()
        run = handover.begin_run(self.config.output.path, update, self.runner, self.build)
        return run, plan, update

    def finish(self, run: Run, plan: Plan, update: Update) -> Run:
        plan = selected(plan, self.selector) if self.selector else plan
        return handover.start(run, plan, update, can_resume=not self.has_own_steps)


class PlanBuild(beam.PTransform):
    """Starts a build. Its one output element is for `ListBlocks`.

    Making it opens the source's metadata, so a mistake in the config costs no cluster's start.
    `selector` chooses among each split's blocks, and the counts follow from those that it keeps.
    It builds everything, as it cannot tell whether your own steps have changed. With
    `incremental=True` you vouch that they have not, and it does only the new work.
    """

    def __init__(
        self, config: ConfigLike, selector: Selector | None = None, *, incremental: bool = False
    ) -> None:
        super().__init__()
        if selector and incremental:
            raise ShardmillError("PlanBuild: a selector cannot go with incremental=True.")
        self._job = _Job(load_config(config), selector, new_build_id(), not incremental, True)
        self._size_up(self._job.draft()[0])

    @classmethod
    def _launched(
        cls, config: Config, build: str, full: bool, draft: tuple[Plan, Update], is_local: bool
    ) -> "PlanBuild":
        """For `shardmill.build`, which has made a draft already."""
        self = cls.__new__(cls)
        beam.PTransform.__init__(self)
        self._job = _Job(config, None, build, full, has_own_steps=False)
        self._size_up(draft[0])
        if is_local:
            _drafts[build] = draft
        return self

    def _size_up(self, plan: Plan) -> None:
        # Statistics that are kept now may be computed anew when a template is launched again.
        own_statistics = plan.statistics and not (
            plan.config.statistics and plan.config.statistics.dataset
        )
        self._needs_survey = bool(plan.needs_survey or own_statistics)
        self._needs_copy = bool(to_copy(plan))
        blocks = -(-plan.collection.nbytes // plan.config.execution.block_size)
        blocks = max(blocks, len(plan.collection.members)) + len(plan.splits)
        self.width = min(max(blocks, _WIDTHS[0]), _WIDTHS[1])  # about the number of blocks

    def expand(self, pipeline: Any) -> Any:
        owner = getattr(pipeline, "pipeline", pipeline)
        config = self._job.config.model_copy(update={"beam": {}})
        job = dataclasses.replace(self._job, config=config, runner=runner_kind(owner))
        secrets = config.source.storage_options
        require_fit_for_graph(secrets, owner)
        if owner.options.view_as(GoogleCloudOptions).template_location:
            job = dataclasses.replace(job, build=None)  # each launch is a build of its own
        # On Dask the root's partitions are those of every later step.
        width = self.width if "Dask" in type(owner.runner).__name__ else 1
        first = pipeline | beam.Create(range(width))
        if not (self._needs_survey or self._needs_copy):
            return first | "Plan" >> beam.FlatMap(_plan, job)
        drafts = first | "Draft" >> beam.FlatMap(_draft, job, self._needs_copy)
        if self._needs_copy:
            drafts = copied(drafts, secrets)
        return surveyed(drafts, secrets) | "Plan" >> beam.Map(_conclude, job)


def _plan(number: int, job: _Job) -> Iterator[Run]:
    if number == 0:
        with marking_mistakes():
            run = job.finish(*job.begin())
        yield run


def _draft(number: int, job: _Job, copies: bool) -> Iterator[Run]:
    if number == 0:
        with marking_mistakes():
            run, plan, update = job.begin()
            if copies:
                plan_copy(run, plan, update)
            run = run.with_work(draft_work(plan, update, not job.has_own_steps))
            plan.collection.files.close()
        yield run


def _conclude(grouped: tuple[int, Any], job: _Job) -> Run:
    run, findings = merged(grouped[1])
    with marking_mistakes():
        draft = run.workspace.work
        draft.plan.collection.files.storage_options = job.config.source.storage_options
        return job.finish(run, survey.conclude(draft.plan, findings), draft.update)
