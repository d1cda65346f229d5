"""A command that is killed while it writes leaves one whole version, and the next one goes on."""

import dataclasses
import random
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import zarr

import shardmill
from support.crashes import serving
from support.errors import refused
from support.processes import needs_proc
from support.sources import counting_source
from support.stored import flip_a_byte, in_time_order, leftovers, listed_files, shard_bytes
from support.workspace import Workspace

pytestmark = [pytest.mark.slow, needs_proc]
WRITING = "^(create|write|fsync|link|remove|rmdir|mkdir) "
CELLS = {"staged": 8, "placed": 8200}  # a record of 32 kB goes straight to its place


@pytest.fixture(scope="module")
def commands():
    with serving() as commands:
        yield commands


def values_in(output) -> list | None:
    if not list(output.glob("versions/*")):
        return None
    assert shardmill.verify(output) == []
    examples = [each["t2m"] for each in in_time_order(shardmill.open_dataset(output)["train"])]
    assert all((each == each[:, :1]).all() for each in examples)
    return [each[:, 0].tolist() for each in examples]


def windows_of(values) -> list:
    return [list(values[start : start + 3]) for start in range(len(values) - 2)]


def numbers_in(output) -> list[int]:
    return sorted(int(each.stem) for each in output.glob("versions/*"))


def bytes_in(output) -> list[bytes]:
    return shard_bytes(shardmill.open_dataset(output)["train"])


def assert_synced_before_the_manifest(events, output, earlier=frozenset()):
    """`events` may be those of several runs. `earlier` are the files of earlier versions."""
    (link,) = [index for index, event in enumerate(events) if event.startswith("link ")]
    files = listed_files((output / events[link].split()[1]).read_bytes())

    def last(*wanted):
        return max(index for index, event in enumerate(events[:link]) if event in wanted)

    for name in files - earlier:
        folder = name.rpartition("/")[0]
        if not name.endswith(".array_record"):  # which a C++ library writes, unseen
            assert last(f"fsync {name}") > last(f"create {name}", f"write {name}")
        assert last(f"fsync {folder}") > last(f"fsync {name}")
        assert min(last("fsync data"), last("fsync .")) > last(f"fsync {name}")
    assert re.fullmatch(r"fsync scratch/.*\.json", events[link - 1])
    assert events[link + 1] == "fsync versions"
    assert not [x for x in events if x.split()[1] in files & earlier]


def assert_manifests_go_first(events):
    unsynced = False
    for event in events:
        unsynced = event.startswith("remove versions/") or (unsynced and event != "fsync versions")
        assert not (unsynced and event.startswith("remove data/"))


@dataclasses.dataclass
class Scene:
    """A command, the folder that it starts from, and its run without a kill."""

    workspace: Workspace
    arguments: list
    new: list

    def rehearse(self, commands):
        self.commands, self.output = commands, self.workspace.output
        self.old, self.before = values_in(self.output), numbers_in(self.output)
        self.output.mkdir(exist_ok=True)
        self.saved = shutil.copytree(self.output, self.workspace.root / "saved")
        self.unbroken = commands.run(self.arguments, self.output)
        assert self.unbroken.code == 0, self.unbroken.printed
        assert values_in(self.output) == self.new
        self.after, self.bytes = numbers_in(self.output), bytes_in(self.output)
        assert_manifests_go_first(self.unbroken.events)
        if self.after[-1] not in self.before:
            earlier = {str(x.relative_to(self.saved)) for x in self.saved.glob("data/*/*")}
            assert_synced_before_the_manifest(self.unbroken.events, self.output, earlier)
        self.writes = self.unbroken.matching(WRITING)

    def kill(self, number):
        shutil.rmtree(self.output)
        shutil.copytree(self.saved, self.output)
        killed = self.commands.run(self.arguments, self.output, at=WRITING, number=number)
        assert killed.code == -signal.SIGKILL, killed.printed
        assert len(killed.matching(WRITING)) == number
        assert re.match(WRITING, killed.events[-1])
        has_committed = any(event.startswith("link ") for event in killed.events[:-1])
        assert values_in(self.output) == (self.new if has_committed else self.old)
        for version in numbers_in(self.output):
            assert shardmill.verify(self.output, version) == []
        return has_committed

    def assert_finished(self):
        assert values_in(self.output) == self.new
        assert bytes_in(self.output) == self.bytes
        assert numbers_in(self.output) == self.after
        assert leftovers(self.output) == set()


def append(path, source):
    source.to_zarr(path, append_dim="time", consolidated=False)


BUILDS = [
    ("first", "placed", {}),
    ("append", "staged", {"keep": 1}),
    ("append", "staged", {"layout": "frames"}),
    ("correction", "placed", {"keep": 1}),
    ("correction", "staged", {"layout": "frames", "compression": "zstd"}),
    ("full", "staged", {"format": "array_record", "keep": 1}),
]


@pytest.mark.parametrize(("kind", "transport", "output"), BUILDS, ids=str)
def test_a_killed_build_leaves_the_old_or_the_new_version(
    workspace, commands, kind, transport, output
):
    cells, values = CELLS[transport], list(range(16))
    source = counting_source(16, cells=cells)
    path = workspace.save(source.isel(time=slice(10)), chunks={"time": 4}, consolidated=False)
    config = workspace.config_file(
        path, output={"shards": 2, **output}, execution={"block_size": 4 * cells * 6}
    )
    if kind != "first":
        shardmill.build(config)
    append(path, source.isel(time=slice(10, None)))
    if kind == "correction":
        shardmill.build(config)
        zarr.open(path)["t2m"][14] = values[14] = -1
    scene = Scene(workspace, ["build", config, *["--full"] * (kind == "full")], windows_of(values))
    scene.rehearse(commands)
    is_staged = scene.unbroken.matching(r"^write scratch/.*/[0-9a-f]{32}$")
    assert bool(is_staged) == (transport == "staged")

    # Before the commit, in the middle of a file, within the commit, and in the tidying after it.
    seeded, writes = random.Random(f"{kind} {transport}"), scene.writes
    link = next(number for number, event in enumerate(writes, 1) if event.startswith("link "))
    halves = [number for number, event in enumerate(writes, 1) if event.startswith("write data")]
    points = [seeded.randrange(1, link), seeded.choice(halves)]
    points += [seeded.randint(link - 6, link + 1), seeded.randint(link + 2, len(writes))]
    for number in points:
        has_committed = scene.kill(number)
        result = shardmill.build(config, full=kind == "full" and not has_committed)
        assert (result.status == "unchanged") == has_committed
        scene.assert_finished()


@pytest.fixture
def three_versions(workspace):
    """The second adds to the first, and the third shares nothing with them."""
    source = counting_source(12, cells=2)
    path = workspace.save(source.isel(time=slice(8)), consolidated=False)
    workspace.build(path)
    append(path, source.isel(time=slice(8, None)))
    workspace.build(path)
    workspace.build(counting_source(5, cells=2))


@pytest.mark.usefixtures("three_versions")
def test_a_rollback_killed_at_any_write_leaves_the_old_or_the_new_version(workspace, commands):
    scene = Scene(workspace, ["rollback", workspace.output], windows_of(range(12)))
    scene.rehearse(commands)
    assert len(scene.writes) >= 12
    for number in range(1, len(scene.writes) + 1):
        if not scene.kill(number):
            shardmill.rollback(workspace.output)
        shardmill.prune(workspace.output)
        scene.assert_finished()


@pytest.mark.usefixtures("three_versions")
def test_a_prune_killed_at_any_write_leaves_only_whole_versions(workspace, commands):
    shardmill.rollback(workspace.output)
    scene = Scene(workspace, ["prune", workspace.output, "--keep=1"], windows_of(range(12)))
    scene.rehearse(commands)
    assert len(scene.writes) >= 12
    for number in range(1, len(scene.writes) + 1):
        scene.kill(number)
        shardmill.prune(workspace.output, 1)
        scene.assert_finished()


def test_a_dead_build_whose_files_are_in_use_is_not_taken_over(workspace, commands):
    config, output = workspace.config_file(counting_source(5, cells=2)), workspace.output
    workspace.build(counting_source(4, cells=2))
    commands.run(["build", config], output, at="^remove scratch/")
    shardmill.rollback(output, 1)
    shardmill.rollback(output, 2)
    commands.run(["prune", output, "--keep=1"], output, at="^remove data/")
    assert numbers_in(output) == [4]
    assert len(list(output.glob("scratch/*"))) == 1
    workspace.build(counting_source(6, cells=2))
    assert shardmill.verify(output, 4) == []


class Resuming:
    """A build of 6 blocks, each of which reads two of the source's 7 chunks, into 3 shards."""

    def __init__(self, workspace, commands, transport, cells=None, **sections):
        cells = cells or CELLS[transport]
        self.workspace, self.commands, self.output = workspace, commands, workspace.output
        self.source = workspace.save(counting_source(26, cells=cells), chunks={"time": 4})
        self.sections = {
            "output": {"shards": 3},
            "execution": {"block_size": 4 * cells * 6, "threads": 1},
            **sections,
        }
        self.events = []

    def run(self, **when):
        config = self.workspace.config_file(self.source, **self.sections)
        outcome = self.commands.run(["build", config], self.output, **when)
        self.events += outcome.events
        return outcome

    def kill(self, at, number=1):
        assert self.run(at=at, number=number).code == -signal.SIGKILL
        with refused("holds no shardmill dataset"):
            self.workspace.open()

    def finish(self):
        outcome = self.run()
        assert outcome.code == 0, outcome.printed
        assert_synced_before_the_manifest(self.events, self.output)
        assert shardmill.verify(self.output) == []
        assert leftovers(self.output) == set()
        assert bytes_in(self.output) == self.workspace.shards(self.source, **self.sections)
        return outcome


def chunks_read(events) -> list[int]:
    return sorted({int(x.split("/")[2]) for x in events if x.startswith("read ")})


SENT, WRITTEN, COMMIT = "^write .*/sent-", "^write .*/written-", "^create .*/history-"
on_both_transports = pytest.mark.parametrize("transport", CELLS)


@on_both_transports
def test_blocks_that_were_finished_before_two_kills_are_not_read_again(
    workspace, commands, transport
):
    build = Resuming(workspace, commands, transport)
    build.kill(SENT, 3)
    build.kill(SENT, 3)
    outcome = build.finish()
    assert "finished 4 of the blocks" in outcome.printed
    assert chunks_read(outcome.events) == [4, 5, 6]


@on_both_transports
def test_finished_shards_are_not_written_again(workspace, commands, transport):
    build = Resuming(workspace, commands, transport, shuffle=False)  # a bucket for each shard
    build.kill(WRITTEN, 3)
    outcome = build.finish()
    assert chunks_read(outcome.events) == []
    assert {x.split("-")[-4] for x in outcome.matching(r"^write data/.*/train-\d")} == {"00002"}


@pytest.mark.parametrize("is_damaged", [False, True])
def test_runs_of_small_records_are_kept_if_they_are_whole(workspace, commands, is_damaged):
    build = Resuming(workspace, commands, "staged", execution={})  # so it is one block, and placed
    build.kill(COMMIT)
    if is_damaged:
        flip_a_byte(max(build.output.glob("data/*/*.tfrecord")))
    assert bool(chunks_read(build.finish().events)) == is_damaged
    assert not [x for x in build.events if re.search(r"^write scratch/.*/[0-9a-f]{32}$", x)]


@pytest.mark.parametrize("chunk", [1, 3])
def test_blocks_are_done_again_where_the_source_has_other_chunks(workspace, commands, chunk):
    execution = {"block_size": 4 * 8 * 9, "threads": 1}
    build = Resuming(workspace, commands, "staged", execution=execution)
    build.kill(COMMIT)
    shutil.rmtree(build.source)
    workspace.save(counting_source(26, cells=8), Path(build.source).name, chunks={"time": chunk})
    build.finish()
    assert values_in(build.output) == windows_of(range(26))


def test_large_staged_records_are_kept_where_they_are_whole(workspace, commands):
    execution = {"block_size": 4 * 2**16 * 6, "threads": 1, "transport": "staged"}
    build = Resuming(workspace, commands, "staged", 2**16, execution=execution)
    build.kill("^create .*tfrecord")
    first, second, *_ = build.output.glob(PARCELS)
    flip_a_byte(first)
    second.unlink()
    assert "finished 4 of the blocks" in build.finish().printed


def test_a_survey_goes_on_and_reads_again_only_what_has_changed(workspace, commands):
    build = Resuming(workspace, commands, "staged", statistics=True, missing="drop")
    build.kill("^write .*/surveyed-", 4)
    zarr.open(build.source)["t2m"][0, 0] = np.nan
    events = build.finish().events
    planned = next(index for index, event in enumerate(events) if "/static-" in event)
    assert chunks_read(events[:planned]) == [0, 1, 3, 4, 5, 6]  # a box takes one step more
    assert workspace.open().statistics["t2m"]["missing"] == 1


@on_both_transports
def test_a_block_whose_source_has_changed_is_done_again(workspace, commands, transport):
    build = Resuming(workspace, commands, transport)
    build.kill(COMMIT)
    zarr.open(build.source)["t2m"][1] = -1
    assert chunks_read(build.finish().events) == [0, 1]
    assert values_in(build.output) == windows_of([0, -1, *range(2, 26)])


def test_nothing_is_kept_for_another_config(workspace, commands):
    build = Resuming(workspace, commands, "placed")
    build.kill(COMMIT)
    build.sections["shuffle"] = {"seed": 1}
    assert "Resuming" not in build.finish().printed


def flip_the_first_byte(file):
    content = file.read_bytes()
    file.write_bytes(bytes([content[0] ^ 1]) + content[1:])


def lengthen(file):
    file.write_bytes(file.read_bytes() + b"more")


PARCELS = "scratch/*/" + "[0-9a-f]" * 32


@pytest.mark.parametrize(
    ("transport", "at", "damages"),
    [
        ("staged", COMMIT, {"data/*/*.tfrecord": flip_a_byte}),
        ("staged", "^create .*tfrecord", {PARCELS: flip_the_first_byte}),
        ("staged", "^create .*tfrecord", {PARCELS: flip_a_byte, "*/*/sent-*": flip_a_byte}),
        ("placed", COMMIT, {"*/*/*-00000-*.index": flip_a_byte, "*/*/*-00002-*rd": lengthen}),
        ("placed", COMMIT, {"*/*/*-00000-*rd": flip_a_byte, "*/*/*-00002-*rd": Path.unlink}),
    ],
)
def test_damaged_work_is_done_again(workspace, commands, transport, at, damages):
    build = Resuming(workspace, commands, transport)
    build.kill(at)
    for pattern, damage in damages.items():
        damage(min(build.output.glob(pattern)))
    build.finish()
    assert values_in(build.output) == windows_of(range(26))


def test_ctrl_c_ends_without_a_traceback_and_the_next_build_resumes(workspace, commands):
    build = Resuming(workspace, commands, "staged")
    outcome = build.run(at=SENT, number=3, send=signal.SIGINT)
    assert outcome.code == 1
    assert "Traceback" not in outcome.printed
    assert "Resuming" in build.finish().printed
