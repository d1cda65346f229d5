"""From a final plan to a run: stores the static data, and finds the work that is done already."""

import contextlib
import dataclasses
import logging
import uuid

from shardmill.building.journal import Journal, Resumed, read_note, work_key, write_note
from shardmill.building.passes import SURVEY_NOTE
from shardmill.building.run import Planned, Run
from shardmill.planning import missing
from shardmill.planning.frames import frame_plan
from shardmill.planning.job import Job
from shardmill.planning.plan import Plan
from shardmill.shuffling.routes import Shuffle
from shardmill.shuffling.transports import REGROUPED, Inline
from shardmill.sources import copies
from shardmill.store.build_ids import new_build_id
from shardmill.store.folders import open_folder
from shardmill.store.manifest import File
from shardmill.updating import settings
from shardmill.updating.update import Update

_log = logging.getLogger("shardmill")


def begin_run(plan: Plan, update: Update, runner: str, build: str | None) -> Run:
    output, build = plan.config.output.path, build or new_build_id()
    open_folder(output).begin(build)
    return Run(output, build, update.version, runner, plan.config.execution.threads)


def start(run: Run, plan: Plan, update: Update, in_slabs: bool = True) -> Run:
    """A step may run twice, and the source may have grown between: then the first plan stands."""
    folder, pointer = open_folder(run.output), f"scratch/{run.build}/run"
    first: Run | None = None if run.runner == "local" else read_note(folder, pointer)
    if first:
        return first
    with contextlib.closing(plan.catalog.files):
        static = plan.stored_static()
        update = update.divided(plan, digest := settings.of_static_file(static))
        job = plan.job(update.written, in_slabs)
        job = dataclasses.replace(job, bundles=not update.has_own_steps)
        shuffle = Shuffle.of(job)
        run = dataclasses.replace(run, key=_key(run, plan, update))
        resumed = None if update.has_own_steps else _resumed(run, job, shuffle)
    planned = Planned(_for_commit(plan, job), update, digest)
    if update.manifest and update.status == "unchanged":
        run = dataclasses.replace(run, unchanged=update.manifest.version)
    else:
        files = _store(run, plan, update, static.to_bytes(), digest)
        planned = dataclasses.replace(planned, files=files)
    run = dataclasses.replace(run, can_resume=resumed is not None)
    run = run.handing_over(plan=planned, job=job, shuffle=shuffle, resumed=resumed)
    if run.runner != "local":
        write_note(folder, pointer, run)
    return run


def _for_commit(plan: Plan, job: Job) -> Plan:
    """Without the static data, but with what there is to say of it."""
    nans = missing.static_nans(plan.catalog, plan.patches) if plan.keeps_missing else {}
    warnings = [*plan.catalog.warnings, *missing.describe_kept(missing.count_missing(nans))]
    catalog = dataclasses.replace(job.source, warnings=warnings)
    return dataclasses.replace(plan, catalog=catalog, ops=None)


def _key(run: Run, plan: Plan, update: Update) -> str:
    execution, own = plan.config.execution, (x for each in update.segments.values() for x in each)
    segments = [
        (x.written.key, x.written.shards, x.history.signature, x.history.plan_signature)
        for x in own
        if x.kept is None
    ]
    how = run.runner, execution.block_size, execution.transport
    statistics = settings.of_statistics(plan.statistics)
    return work_key(how, update.settings, update.shapes, statistics, segments)[:12]


def _resumed(run: Run, job: Job, shuffle: Shuffle) -> Resumed | None:
    """None where the records pass through the runner, which keeps nothing of a killed run."""
    folder, buckets, resumed = open_folder(run.output), shuffle.buckets, None
    transports = shuffle.transports(run.runner, folder, run.build, run.key)
    if not any(isinstance(each, Inline) for each in transports.values()):
        resumed = Journal(folder, run.build, run.key).resume(
            job, lambda key, parcel: transports[buckets[key].split.key].holds(buckets[key], parcel)
        )
    if resumed and resumed.blocks:
        _log.info(f"Resuming: an earlier run has finished {len(resumed.blocks):,} of the blocks.")
        if run.runner == "local":  # the further levels are passed anew
            names = folder.files_in(f"scratch/{run.build}")
            folder.delete([x for x in names if x.rpartition("/")[2].startswith(REGROUPED)])
    elif run.runner == "local":  # make room, as nothing that the dead build wrote is of use
        names = folder.files_in(f"data/{run.build}") | folder.files_in(f"scratch/{run.build}")
        spared = (SURVEY_NOTE, copies.PREFIX)
        folder.delete([name for name in names if not name.rpartition("/")[2].startswith(spared)])
    return resumed


def _store(run: Run, plan: Plan, update: Update, static: bytes, digest: str) -> dict[str, File]:
    """The files that are not shards, written while the source is at hand."""
    files, contents = {}, {"static": static}
    is_same = update.history and update.history.static == digest
    if update.manifest and is_same and update.manifest.static.path not in update.damaged:
        files["static"], contents = update.manifest.static, {}
    if plan.frames:
        contents["outline"] = plan.outline().to_bytes()
    if plan.ops and plan.defers_ops:
        contents["deferred"] = plan.ops.context.static.with_files(plan.ops.context.files).to_bytes()
    for name in plan.stored:
        for segment in update.segments[name]:
            if segment.kept_plan:
                files[f"{segment.written.key}-plan"] = segment.kept_plan
            else:
                windows = plan.splits.get(name, segment.written).windows
                own = frame_plan(segment.examples, windows, segment.written.examples)
                contents[f"{segment.written.key}-plan"] = own.to_bytes()
    folder, attempt = open_folder(run.output), uuid.uuid4().hex[:8]
    return files | {
        x: folder.write(f"data/{run.build}/{x}-{attempt}.npz", contents[x]) for x in contents
    }
