"""The passes over the source that come before the plan: the copy in time order, and the survey."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam

from shardmill.building import passes as drafting
from shardmill.building.run import Run
from shardmill.building.worker import Worker
from shardmill.planning import survey
from shardmill.planning.plan import Plan
from shardmill.planning.survey import Findings, SurveyBox
from shardmill.sources.copies import Column
from shardmill.sources.reads import copy_column
from shardmill.transforms.runners import runner_kind
from shardmill.transforms.threads import (
    Calls,
    Threaded,
    marking_mistakes,
    report_progress,
    spread,
)

Part = tuple[int, Run, Findings]  # with its number in the order of merging
_Keyed = tuple[int, Any]


def copied(drafts: Any, storage_options: dict[str, Any]) -> Any:
    """Passes the draft's run on, once its copy is written."""
    copy = _Pass(_copy, "Copying long chunks", storage_options)
    groups = _grouped(drafts, "Columns", _columns, copy)
    return groups | "Copied" >> beam.MapTuple(lambda _, runs: next(iter(runs)))


def surveyed(drafts: Any, storage_options: dict[str, Any]) -> Any:
    """From the draft's run to one group, of the parts that are yet to be `merged`."""
    look = _Pass(_survey, "Surveying blocks", storage_options)
    groups = _grouped(drafts, "Boxes", survey.list_bundles, look)
    if runner_kind(drafts.pipeline) != "local":  # else there is no other worker to share it with
        groups = groups | "MergeBoxes" >> beam.MapTuple(_onward) | "GroupSums" >> beam.GroupByKey()
    return (
        groups
        | "MergeNeighbours" >> beam.MapTuple(lambda group, parts: (0, (group, *merged(parts))))
        | "GroupAll" >> beam.GroupByKey()
    )


def _onward(group: int, parts: Iterable[Part]) -> _Keyed:
    return group // survey.BOXES_MERGED_FIRST, (group, *merged(parts))


def _grouped(drafts: Any, name: str, lister: Callable[[Plan], list[Any]], work: "_Pass") -> Any:
    return (
        spread(drafts | f"List{name}" >> beam.FlatMap(_numbered, lister), name)
        | f"Read{name}" >> beam.ParDo(work).with_output_types(_Keyed)
        | f"Group{name}" >> beam.GroupByKey()
    )


class _Pass(Threaded):
    """Does `work` on each numbered item, on its threads."""

    def __init__(
        self, work: Callable[[Worker, int, Any], _Keyed], stage: str, options: dict[str, Any]
    ) -> None:
        super().__init__(options)
        self._work, self._stage = work, stage

    def submit(self, element: tuple[Run, int, int, Any]) -> Calls:
        run, number, total, item = element
        worker = self.worker(run)
        # The plan loads, and `source.prepare` runs, once and on this thread.
        catalog = worker.planned.plan.catalog
        _ = catalog.all_members[getattr(item, "member", 0)][1].dataset
        _ = [own.first.dataset for own in catalog.sources.values()]
        yield worker.pool.submit(lambda: [self._work(worker, number, item)]), worker.threads
        if item:
            report_progress(self._stage, 1, total)


def _numbered(run: Run, lister: Callable[[Plan], list[Any]]) -> Iterator[_Keyed]:
    """Without any item, None keeps the steps going."""
    with marking_mistakes(), Worker(run) as worker:
        items = lister(worker.planned.plan)
    numbered = [(n, item) for n, item in enumerate(items) if item]
    return ((n, (run, n, len(numbered), item)) for n, item in numbered or [(0, None)])


def _columns(plan: Plan) -> list[Column]:
    copies = filter(None, (own.first.copy for own in plan.catalog.sources.values()))
    return [x for copy in copies for own in copy.columns.values() for x in own]


def _copy(worker: Worker, _: int, column: Column | None) -> _Keyed:
    if column:
        catalog = worker.planned.plan.catalog
        copy_column(catalog.sources[catalog.owners[column.variable]].first, column)
    return 0, worker.run


def _survey(worker: Worker, number: int, box: SurveyBox | None) -> _Keyed:
    findings = drafting.surveyed(worker, box) if box else Findings.merged([])
    return number // survey.BOXES_MERGED_FIRST, (number, worker.run, findings)


def merged(parts: Iterable[Part]) -> tuple[Run, Findings]:
    """Neighbours first, and so on up a tree: the same, whichever of its levels were steps."""
    ordered = sorted(parts, key=operator.itemgetter(0))
    while len(ordered) > 1:
        groups = itertools.groupby(ordered, lambda part: part[0] // survey.BOXES_MERGED_FIRST)
        ordered = [(n, ordered[0][1], Findings.merged(x[2] for x in own)) for n, own in groups]
    return ordered[0][1:]
