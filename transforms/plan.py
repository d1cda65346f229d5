"""Planning, inside the graph: a template is launched again on newer data."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from shardmill.arithmetic.selectors import Selector
from shardmill.config.loading import ConfigLike, load_config
from shardmill.config.model import Config
from shardmill.config.secrets import require_no_secrets
from shardmill.planning import survey
from shardmill.planning.plan import Plan
from shardmill.planning.summary import check
from shardmill.planning.survey import Findings
from shardmill.shuffling.commit import finish_plan
from shardmill.shuffling.run import Run
from shardmill.transforms.threads import Task, Threaded, marking_mistakes, report_progress, spread

_BOXES_MERGED_FIRST = 64


def runner_kind(pipeline: beam.Pipeline) -> str:
    name = type(pipeline.runner).__name__
    if "Dataflow" in name:
        return "dataflow"
    return "local" if "Direct" in name or name == "FnApiRunner" else "other"


class PlanBuild(beam.PTransform):
    """Starts a build. Its one output element is for `ListBlocks`.

    Making it opens the source's metadata, so a mistake in the config costs no cluster's start.
    `selector` chooses among each split's blocks, and the counts follow from those that it keeps.
    """

    def __init__(self, config: ConfigLike, selector: Selector | None = None) -> None:
        super().__init__()
        self._config, self._selector = load_config(config), selector
        self._needs_survey = check(self._config).needs_survey
        self._build: str | None = None  # else each launch makes up its own

    def expand(self, pipeline: Any) -> Any:
        config = self._config.model_copy(update={"beam": {}})
        start = pipeline | beam.Create([self._build])
        runner = runner_kind(start.pipeline)
        if runner != "local":
            require_no_secrets(config.source.storage_options)
        if not self._needs_survey:
            return start | "Plan" >> beam.Map(_plan, config, runner, self._selector)
        secrets = config.source.storage_options
        boxes = start | "Draft" >> beam.FlatMap(_draft, config, runner)
        return (
            spread(boxes, "Boxes")
            | "Survey" >> beam.ParDo(_Survey(secrets)).with_output_types(tuple[int, Any])
            | "GroupNeighbours" >> beam.GroupByKey()
            | "MergeNeighbours" >> beam.MapTuple(_merge_neighbours)
            | "GroupAll" >> beam.GroupByKey()
            | "Plan" >> beam.Map(_conclude, secrets, self._selector)
        )


def _begin(build: str | None, config: Config, runner: str) -> tuple[Run, Plan]:
    plan = Plan.draft(config)
    return Run.begin(config.output.path, runner, build), plan


def _finish(run: Run, plan: Plan, selector: Selector | None) -> Run:
    return finish_plan(run, plan.selected(selector) if selector else plan)


def _plan(build: str | None, config: Config, runner: str, selector: Selector | None) -> Run:
    with marking_mistakes():
        return _finish(*_begin(build, config, runner), selector)


def _draft(build: str | None, config: Config, runner: str) -> Iterator[tuple[int, Any]]:
    with marking_mistakes():
        run, plan = _begin(build, config, runner)
        run, boxes = run.with_plan(plan), survey.list_boxes(plan)
        plan.collection.files.close()
    return ((number, (run, number, len(boxes), box)) for number, box in enumerate(boxes))


class _Survey(Threaded):
    def __init__(self, storage_options: dict[str, Any]) -> None:
        self._storage_options = storage_options

    def submit(self, element: tuple[Run, int, int, survey.SurveyBox]) -> Iterable[tuple[Task, int]]:
        run, number, total, box = element
        workspace = run.workspace
        workspace.plan.collection.files.storage_options = self._storage_options

        def task() -> list[Any]:
            findings = survey.survey_box(workspace.plan, box)
            return [(number // _BOXES_MERGED_FIRST, (number, run, findings))]

        yield workspace.readers.submit(task), workspace.threads
        report_progress(workspace, "Surveying blocks", 1, total)


def _merged(parts: Iterable[tuple[int, Run, Findings]]) -> tuple[Run, Findings]:
    ordered = sorted(parts, key=operator.itemgetter(0))
    return ordered[0][1], Findings.merged(findings for _, _, findings in ordered)


def _merge_neighbours(group: int, parts: Iterable[Any]) -> tuple[int, Any]:
    return 0, (group, *_merged(parts))


def _conclude(
    grouped: tuple[int, Any], storage_options: dict[str, Any], selector: Selector | None
) -> Run:
    run, findings = _merged(grouped[1])
    with marking_mistakes():
        draft = run.workspace.plan
        draft.collection.files.storage_options = storage_options
        return _finish(run, survey.conclude(draft, findings), selector)
