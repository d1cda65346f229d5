"""A run whose plan is not final yet, and waits for the copy or the survey."""

from shardmill.building.journal import read_note, work_key, write_note
from shardmill.building.run import Run, Work
from shardmill.planning.blocks import with_long_chunks
from shardmill.planning.plan import Plan
from shardmill.planning.survey import Findings, SurveyBox, survey_box
from shardmill.sources import copies
from shardmill.sources.digests import recheck
from shardmill.updating import settings
from shardmill.updating.update import Update

SURVEY_NOTE = "surveyed-"


def to_copy(plan: Plan) -> list[str]:
    """The variables that are worth a copy in time order."""
    if len(plan.collection.members) > 1 or plan.config.source.prepare:
        return []
    return with_long_chunks(
        plan.collection.first, plan.stored.values(), plan.config.execution.block_size
    )


def plan_copy(run: Run, plan: Plan, update: Update) -> None:
    """Makes the plan's source read from a copy, whose columns are yet to be written."""
    if update.manifest and all(update.checked.values()):  # an append reads too little for one
        return
    source, columns = plan.collection.first, {}
    for number, name in enumerate(to_copy(plan)):
        stem = f"scratch/{run.build}/{copies.PREFIX}{number}"
        first = int(source.timeline.source_rows[0])
        columns[name] = copies.columns_of(
            name, source.variables[name], source.dim, first, plan.config.execution.block_size, stem
        )
    source.copy = copies.Copy(run.output, columns)


def draft_work(plan: Plan, update: Update, can_resume: bool) -> Work:
    """For the survey. Its findings depend on these, and on the values that it reads."""
    times = [(x.times, x.stretches) for x in plan.collection.timelines]
    known = plan.known and sorted((key, *mask) for key, mask in plan.known.masks.items())
    shapes = (
        update.shapes,
        update.static_data,
        [dict(x.dataset.sizes) for x in plan.collection.members],
    )
    key = work_key(update.settings, shapes, times, known, bool(plan.recipe))
    return Work(plan, update, key, can_resume)


def surveyed(run: Run, box: SurveyBox) -> Findings:
    """What the survey finds in a box, or has found there before a kill."""
    workspace = run.workspace
    if not (workspace.work.can_resume and run.runner == "local" and workspace.folder.is_local):
        return survey_box(workspace.plan, box)
    name = f"scratch/{run.build}/{SURVEY_NOTE}{settings.digest(workspace.work.key, box)}"
    findings: Findings | None = read_note(workspace.folder, name)
    if findings is None or not all(recheck(findings.digests, workspace.plan.collection).values()):
        write_note(workspace.folder, name, findings := survey_box(workspace.plan, box))
    return findings
