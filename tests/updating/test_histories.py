"""After any history, the examples are those that plain loops make of the source as it is."""

import dataclasses
import itertools
import os
import random
import shutil

import numpy as np
import pytest
import xarray as xr

import shardmill
from support.errors import refused
from support.sources import HOUR, START_SECONDS, dates
from support.updates import append, array

CHUNK, CELLS, PATCH = 5, 6, 2
PARTS = {"a": {"offsets": [-2, 0]}, "b": {"offsets": [1]}}
CASES = int(os.environ.get("SHARDMILL_HISTORIES", 5))  # one for each choice of `missing`


class Archive:
    """`values` is `[step, member, cell]`. The steps of `absent` chunks have no file."""

    def __init__(self, workspace, rng, kind, members):
        self.workspace, self.rng, self.kind, self.absent = workspace, rng, kind, set()
        self.values = self._new(rng.randint(21, 27), members)
        if kind == "zarr":
            self.path = workspace.save(self._dataset(0), chunks={"time": CHUNK, "member": 1})
        else:
            self.path = str(workspace.root / "*.nc")
            self._write_from(0)

    def _new(self, steps, members):
        values = np.random.default_rng(self.rng.getrandbits(32)).random((steps, members, CELLS))
        values[..., :3] = np.nan  # one patch and a half of land
        return values.astype("float32")

    def _dataset(self, start, stop=None):
        values = self.values[start:stop]
        times, members = dates(6 * (start + np.arange(len(values)))), np.arange(values.shape[1])
        data = {"t2m": (("time", "member", "cell"), values)}
        return xr.Dataset(data, {"time": times, "member": members})

    @property
    def _chunks(self):
        return [n for n in range(-(-len(self.values) // CHUNK)) if n not in self.absent]

    def _write(self, chunk):
        start, stop = chunk * CHUNK, (chunk + 1) * CHUNK
        if self.kind == "zarr":
            stored = array(self.path).with_config({"write_empty_chunks": True})
            stored[start:stop] = self.values[start:stop]
        else:
            self.workspace.save(self._dataset(start, stop), f"{chunk}.nc")

    def _write_from(self, step):
        for chunk in self._chunks:
            if chunk >= step // CHUNK:
                self._write(chunk)

    def _delete(self, chunk):
        self.absent.add(chunk)
        if self.kind == "zarr":
            shutil.rmtree(f"{self.path}/t2m/c/{chunk}")
        else:
            os.remove(self.workspace.root / f"{chunk}.nc")

    def steps(self) -> dict[int, np.ndarray]:
        """An absent file is a gap. An absent Zarr chunk is NaN, unless it is at the front."""
        steps = {}
        for step in range(self._chunks[0] * CHUNK, len(self.values)):
            if step // CHUNK not in self.absent:
                steps[step] = self.values[step].copy()
            elif self.kind == "zarr":
                steps[step] = self.values[step] * np.nan
        return steps

    def grow(self):
        end = len(self.values)
        more = self._new(self.rng.randint(1, 7), self.values.shape[1])
        if self.rng.random() < 0.3:
            more[self.rng.randrange(len(more)), 0, self.rng.randrange(3, CELLS)] = np.nan
        self.values = np.concatenate([self.values, more])
        if self.kind == "zarr":
            append(self.path, self._dataset(end))
        else:
            self._write_from(end)

    def correct(self):
        step = self.rng.choice([n for n in range(len(self.values)) if n // CHUNK in self._chunks])
        place = step, self.rng.randrange(self.values.shape[1]), self.rng.randrange(2, CELLS)
        self.values[place] = self.rng.choice([np.nan, 2 + self.rng.random()])
        self._write(step // CHUNK)

    def mend(self):
        """Brings back what is missing, but for the front."""
        holes = np.isnan(self.values[..., 3:])
        self.values[..., 3:][holes] = 0.5
        lost = {chunk for chunk in self.absent if chunk > self._chunks[0]}
        self.absent -= lost
        for chunk in (lost | set((np.nonzero(holes)[0] // CHUNK).tolist())) - self.absent:
            self._write(chunk)

    def lose(self):
        if len(self._chunks) > 4:
            self._delete(self.rng.choice(self._chunks[:-2]))

    def roll(self):
        if len(self._chunks) > 4:
            self._delete(self._chunks[0])

    def rewrite(self):
        self._write(self.rng.choice(self._chunks))


@dataclasses.dataclass
class Version:
    examples: dict
    mask: np.ndarray
    mean: float
    std: float


def random_sections(seed, rng):
    window = rng.choice([{"size": 3}, {"size": 2, "stride": 2}, {"parts": PARTS}])
    sections = {
        "source": {"step": "6h", "series_dims": ["member"]},
        "window": {**window, "shift": rng.choice([1, 1, 2, 3])},
        "missing": ["drop", "keep", "drop", "fail", {"fill": "mean"}][seed % 5],
        "statistics": True,
        "output": {"layout": ["windows", "frames"][seed % 2], "shards": rng.randint(1, 3)},
        "execution": {"block_size": rng.choice([400, 10**6])},
    }
    if rng.random() < 0.5:
        sections["patches"] = {"size": {"cell": PATCH}}
    if rng.random() < 0.3:
        sections["preprocess"] = "normalize"
    return sections


def expected(steps, sections, frozen: Version | None) -> Version | None:
    """None where the build must fail."""
    every = np.stack(list(steps.values())).astype("float64")
    first = Version({}, np.isnan(every).all(axis=(0, 1)), np.nanmean(every), np.nanstd(every))
    version = dataclasses.replace(frozen or first, examples={})
    window, missing = sections["window"], sections["missing"]
    if missing == "fail" and (np.isnan(every) & ~version.mask).any():
        return None
    if "parts" in window:
        keys = {f"{name}/t2m": part["offsets"] for name, part in PARTS.items()}
    else:
        keys = {"t2m": [n * window.get("stride", 1) for n in range(window["size"])]}
    reach = list(itertools.chain(*keys.values()))
    size = PATCH if "patches" in sections else CELLS
    starts = range(min(steps), max(steps) + 1, window["shift"])
    for start, series, patch in itertools.product(
        starts, range(every.shape[1]), range(CELLS // size)
    ):
        if any(start + n not in steps for n in range(min(reach), max(reach) + 1)):
            continue
        cells = slice(patch * size, (patch + 1) * size)
        example = {
            key: np.stack([steps[start + n][series, cells] for n in offsets])
            for key, offsets in keys.items()
        }
        mask = version.mask[cells]
        has_hole = any((np.isnan(values) & ~mask).any() for values in example.values())
        if missing == "drop" and (mask.all() or has_hole):
            continue
        if isinstance(missing, dict):
            example = {k: np.where(np.isnan(x), version.mean, x) for k, x in example.items()}
        if "preprocess" in sections:
            example = {k: (x - version.mean) / version.std for k, x in example.items()}
        version.examples[series, START_SECONDS + 6 * HOUR * start, patch] = example
    return version


def check(workspace, version: Version, ids: dict):
    dataset = workspace.open()
    assert dataset.statistics["t2m"]["mean"] == pytest.approx(version.mean)
    found = {
        (int(x["_series"]), int(x["_time"]), int(x.get("_patch", 0))): x for x in dataset["train"]
    }
    assert len(found) == len(dataset["train"])
    assert found.keys() == version.examples.keys()
    for place, example in version.examples.items():
        assert found[place]["_id"] == ids.setdefault(place, found[place]["_id"])
        for key, values in example.items():
            np.testing.assert_allclose(found[place][key], values, rtol=1e-5, atol=1e-5)
    assert shardmill.verify(workspace.output) == []


@pytest.mark.parametrize("seed", range(CASES))
def test_any_history_gives_the_examples_of_the_source_as_it_is(workspace, seed):
    rng = random.Random(seed)
    sections = random_sections(seed, rng)
    archive = Archive(workspace, rng, rng.choice(["zarr", "nc"]), members=rng.randint(1, 2))
    config = workspace.config(archive.path, **sections)
    changes = [archive.grow] * 4 + [archive.correct] * 2
    changes += [archive.mend, archive.mend, archive.lose, archive.roll, archive.rewrite]
    versions, ids, current = {}, {}, None
    for action in ["build", *rng.choices(["build"] * 8 + ["full", "rollback", "prune"], k=8)]:
        if action == "prune":
            shardmill.prune(workspace.output, 2)
            versions = dict(sorted(versions.items())[-2:])
        elif action == "rollback" and len(versions) > 1:
            number = rng.choice(sorted(versions)[:-1])
            current = versions[shardmill.rollback(workspace.output, number)] = versions[number]
        else:
            for change in rng.choices(changes, k=rng.randint(1, 2)) if current else ():
                print(change.__name__)
                change()
            is_full = action == "full"
            if wanted := expected(archive.steps(), sections, None if is_full else current):
                result = shardmill.build(config, full=is_full)
                print(result.status, result.reasons)
                assert (result.status == "built") == (is_full or current is None)
                assert shardmill.plan(config).status == "unchanged"
                current = versions[result.version] = wanted
            else:
                with refused("missing value"):
                    shardmill.build(config, full=is_full)
                archive.mend()
        check(workspace, current, ids)
