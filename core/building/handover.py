"""From a final plan to a run: stores the static data, and finds the work that is done already."""

import dataclasses
import logging
import uuid

from shardmill.building.journal import Journal, Resumed, read_note, work_key, write_note
from shardmill.building.passes import SURVEY_NOTE
from shardmill.building.run import Run, Work
from shardmill.planning import missing
from shardmill.planning.frames import frame_plan
from shardmill.planning.plan import Plan
from shardmill.shuffling.buckets import Buckets
from shardmill.shuffling.routes import transports_of
from shardmill.shuffling.transports import Inline
from shardmill.sources import copies
from shardmill.store.build_ids import new_build_id
from shardmill.store.folders import open_folder
from shardmill.store.manifest import File
from shardmill.updating import settings
from shardmill.updating.update import Update

_log = logging.getLogger("shardmill")


def begin_run(output: str, update: Update, runner: str, build: str | None) -> Run:
    build = build or new_build_id()
    open_folder(output).begin(build)
    return Run(output, build, update.version, runner)


def start(run: Run, plan: Plan, update: Update, can_resume: bool) -> Run:
    """A step may run twice, and the source may have grown between: then the first plan stands."""
    folder, pointer = open_folder(run.output), f"scratch/{run.build}/run"
    first: Run | None = None if run.runner == "local" else read_note(folder, pointer)
    if first:
        return first
    static = plan.stored_static()
    digest = settings.of_static_file(static)
    plan, update = update.divided(plan, digest)
    if plan.keeps_missing:
        nans = missing.static_nans(plan.collection, plan.patches)
        plan.collection.warnings += missing.describe_kept(missing.count_missing(nans))
    work = Work(plan, update, _key(run, plan, update), static=digest)
    if can_resume:
        work = _resumed(run, work)
    if update.manifest and update.status == "unchanged":
        run = dataclasses.replace(run, unchanged=update.manifest.version)
    else:
        work = dataclasses.replace(work, files=_store(run, work, static.to_bytes()))
    plan.collection.files.close()
    run = run.with_work(work)
    if run.runner != "local":
        write_note(folder, pointer, run)
    return run


def _key(run: Run, plan: Plan, update: Update) -> str:
    execution, own = plan.config.execution, (x for each in update.segments.values() for x in each)
    jobs = [
        (x.written.key, x.written.shards, x.history.signature, x.history.plan_signature)
        for x in own
        if x.kept is None
    ]
    how = run.runner, execution.block_size, execution.transport
    statistics = settings.of_statistics(plan.statistics)
    return work_key(how, update.settings, update.shapes, statistics, jobs)[:12]


def _resumed(run: Run, work: Work) -> Work:
    folder, plan = open_folder(run.output), work.plan
    transports = transports_of(plan, run.runner, folder, run.build, work.key)
    buckets, resumed = Buckets(plan), Resumed()
    can_resume = not any(isinstance(each, Inline) for each in transports.values())
    if can_resume:
        resumed = Journal(folder, run.build, work.key).resume(
            plan, lambda key, parcel: transports[buckets[key].split.key].holds(buckets[key], parcel)
        )
    if resumed.blocks:
        _log.info(f"Resuming: an earlier run has finished {len(resumed.blocks):,} of the blocks.")
    elif run.runner == "local":  # make room, as nothing that the dead build wrote is of use
        names = folder.files_in(f"data/{run.build}") | folder.files_in(f"scratch/{run.build}")
        spared = (SURVEY_NOTE, copies.PREFIX)
        folder.delete([name for name in names if not name.rpartition("/")[2].startswith(spared)])
    return dataclasses.replace(work, can_resume=can_resume, resumed=resumed)


def _store(run: Run, work: Work, static: bytes) -> dict[str, File]:
    """The files that are not shards, written while the source is at hand."""
    plan, update, files = work.plan, work.update, {}
    contents = {"static": static}
    is_same = update.history and update.history.static == work.static
    if update.manifest and is_same and update.manifest.static.path not in update.damaged:
        files["static"], contents = update.manifest.static, {}
    if plan.frames:
        contents["outline"] = plan.outline().to_bytes()
    for name in plan.frames:
        for segment in update.segments[name]:
            if segment.kept_plan:
                files[f"{segment.written.key}-plan"] = segment.kept_plan
            else:
                own = frame_plan(
                    segment.examples, plan.splits[name].windows, segment.written.examples
                )
                contents[f"{segment.written.key}-plan"] = own.to_bytes()
    folder, attempt = open_folder(run.output), uuid.uuid4().hex[:8]
    return files | {
        x: folder.write(f"data/{run.build}/{x}-{attempt}.npz", contents[x]) for x in contents
    }
