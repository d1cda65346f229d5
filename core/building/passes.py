"""A run whose plan is not final yet, and waits for the copy or the survey."""

import collections
import dataclasses

from shardmill.building.journal import read_note, work_key, write_note
from shardmill.building.run import Planned, Run
from shardmill.building.worker import Worker
from shardmill.planning.blocks import with_long_chunks
from shardmill.planning.plan import Plan
from shardmill.planning.survey import Findings, SurveyBox, survey_box
from shardmill.sources import copies
from shardmill.sources.digests import recheck
from shardmill.store.folders import open_folder
from shardmill.updating import settings
from shardmill.updating.update import Update

SURVEY_NOTE = "surveyed-"


def to_copy(plan: Plan) -> list[str]:
    """The variables that are worth a copy in time order."""
    if len(plan.catalog.members) > 1:
        return []
    return with_long_chunks(plan.catalog, plan.stored.values(), plan.config.execution.block_size)


def with_copy(run: Run, plan: Plan, update: Update) -> Plan:
    """Its source reads from a copy, whose columns are yet to be written."""
    if update.manifest and all(update.checked.values()):  # an append reads too little for one
        return plan
    catalog, columns = (
        plan.catalog,
        collections.defaultdict[str, dict[str, list[copies.Column]]](dict),
    )
    for number, name in enumerate(to_copy(plan)):
        member = catalog.sources[source := catalog.owners[name]].first
        stem = f"scratch/{run.build}/{copies.PREFIX}{number}"
        variable, budget = member.variables[name], plan.config.execution.block_size
        dims = dict.fromkeys((member.dim, *map(str, variable.dims)))
        numbers = {dim: member.chunk_numbers(name, dim, slice(None)) for dim in dims}
        columns[source][name] = copies.columns_of(name, variable, numbers, budget, stem)
    for source, own in columns.items():
        catalog = catalog.with_first(source, copy=copies.Copy(run.output, own))
    return dataclasses.replace(plan, catalog=catalog)


def hand_over_draft(run: Run, plan: Plan, update: Update) -> Run:
    """The survey's findings depend on these, and on the values that it reads."""
    times = [(x.timeline.times, x.timeline.stretches) for _, x in plan.catalog.all_members]
    times += [(link.series, link.box) for link in plan.catalog.links.values()]
    known = plan.known and sorted((key, *mask) for key, mask in plan.known.masks.items())
    shapes = (
        update.shapes,
        update.static_data,
        [dict(x.dataset.sizes) for x in plan.catalog.members],
    )
    key = work_key(update.settings, shapes, times, known, bool(plan.wanted))
    is_local = run.runner == "local" and open_folder(run.output).is_local
    run = dataclasses.replace(run, key=key, can_resume=is_local and not update.has_own_steps)
    return run.handing_over(plan=Planned(plan, update))


def surveyed(worker: Worker, box: SurveyBox) -> Findings:
    """What the survey finds in a box, or has found there before a kill."""
    run, plan = worker.run, worker.planned.plan
    if not run.can_resume:
        return survey_box(plan, box)
    name = f"scratch/{run.build}/{SURVEY_NOTE}{settings.digest(run.key, box)}"
    findings: Findings | None = read_note(worker.folder, name)
    if findings is None or not all(recheck(findings.digests, plan.catalog).values()):
        write_note(worker.folder, name, findings := survey_box(plan, box))
    return findings
