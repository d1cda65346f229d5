"""Random joins, and their examples by plain loops that share nothing with shardmill.

Times are minutes from 2020-01-01. Each source NAME has the variables `NAME_at`, whose values say
their run, series and valid time, and `NAME_x`, which is noise with some NaN.
"""

import copy
import itertools
import math
import random
from dataclasses import dataclass

import numpy as np
import xarray as xr

from support.oracle import ExpectedSplit
from support.sources import START, START_SECONDS

RUN, SERIES = 10**7, 10**5
ZERO = 10**4  # added to times in values, which may be before 2020


@dataclass
class Archive:
    name: str
    step: int
    times: list[int]
    sites: list[int] | None
    align: str = "exact"
    leads: list[int] | None = None
    delay: int = 0
    max_age: int | None = None

    def __post_init__(self):
        rng = np.random.default_rng(self.times[0] + ZERO)
        grid = np.ix_(self.times, self.leads or [0], self.sites or [0])
        at = ZERO + grid[0] + grid[1] + SERIES * grid[2] + RUN * (grid[0] + ZERO) * bool(self.leads)
        noise = np.where(rng.random(at.shape) < 0.03, np.nan, rng.integers(100, size=at.shape))
        self.values = {f"{self.name}_at": at.astype("float64"), f"{self.name}_x": noise}

    def changed(self, rng: random.Random) -> "Archive":
        """Without some of its steps and series, or with a corrected value."""
        other, count = copy.deepcopy(self), len(self.times)
        absent = rng.sample(range(count), rng.choice([0, 0, 1]))
        rows = range(rng.choice([0, 0, 0, 1]), count - rng.choice([0, 0, 1, count // 4]))
        rows, columns = [row for row in rows if row not in absent], slice(None)
        if self.name != "main" and len(self.sites or ()) > 1 and rng.random() < 0.2:
            other.sites = self.sites[columns := slice(-1)]
        other.times = [self.times[row] for row in rows]
        other.values = {name: x[rows][..., columns] for name, x in other.values.items()}
        if rng.random() < 0.2:
            other.values[f"{self.name}_x"][rng.randrange(len(rows))] = rng.choice([np.nan, -1])
        return other

    def dataset(self) -> xr.Dataset:
        coords = {
            "time": START + np.array(self.times, "timedelta64[m]"),
            "lead": np.array(self.leads or [0], "timedelta64[m]").astype("timedelta64[ns]"),
            "site": self.sites or [0],
        }
        data = xr.Dataset({name: (list(coords), x) for name, x in self.values.items()}, coords)
        absent = [dim for dim, labels in (("lead", self.leads), ("site", self.sites)) if not labels]
        return data.squeeze(absent, drop=True)

    def options(self) -> dict:
        options = {"step": f"{self.step}min", "series_dims": ["site"] if self.sites else []}
        if self.leads:
            ages = {"delay": self.delay, "max_age": self.max_age}
            ages = {key: f"{age}min" for key, age in ages.items() if age is not None}
            options["forecast"] = {"issued": "time", "lead": "lead", **ages}
        return options | ({} if self.name == "main" else {"align": self.align})


@dataclass
class Part:
    name: str | None
    offsets: list[int]
    variables: list[str]
    warm_up: bool = False

    def key(self, variable: str) -> str:
        return f"{self.name}/{variable}" if self.name else variable


@dataclass
class Window:
    section: dict
    parts: list[Part]
    shift: int
    offset: int


@dataclass
class Case:
    archives: dict[str, Archive]
    window: Window
    splits: dict[str, list[tuple[float, float]]]
    drop: bool

    def sections(self, save) -> tuple[str, dict]:
        """The main source's path, and the config's sections. `save` stores a dataset."""
        sources = {
            name: {"path": save(archive.dataset()), **archive.options()}
            for name, archive in self.archives.items()
        }
        source = sources.pop("main")
        splits = {
            name: [
                {
                    key: str(START.astype("datetime64[m]") + end)
                    for key, end in zip(("from", "to"), ends, strict=True)
                    if math.isfinite(end)
                }
                for ends in ranges
            ]
            for name, ranges in self.splits.items()
        }
        return source.pop("path"), {
            "source": source,
            "join": sources,
            "window": self.window.section,
            "splits": splits,
            "missing": "drop" if self.drop else "keep",
        }


def random_case(rng: random.Random) -> Case:
    step = rng.choice([30, 60, 60, 180])
    length = step * rng.randint(30, 60)
    sites = rng.choice([None, rng.sample(range(1, 6), rng.randint(1, 3))])
    main = Archive("main", step, _times(rng, rng.choice([0, 0, 10]), length, step), sites)
    archives = {"main": main}
    for name in ("a", "b")[: rng.choice([1, 1, 2])]:
        archives[name] = _random_archive(rng, name, main, length)

    cuts = sorted(rng.sample(range(length // 4, length * 3 // 4, 5), rng.choice([0, 0, 1, 1, 2])))
    ends = [rng.choice([-math.inf, 0, 95]), *cuts, rng.choice([math.inf, length - 45])]
    splits = {}
    for number, (low, high) in enumerate(itertools.pairwise(ends)):
        splits.setdefault("test" if number == 1 else "train", []).append((low, high - 1))
    return Case(archives, random_window(rng, archives), splits, rng.random() < 0.35)


def _times(rng, first, last, step):
    times = list(range(first, last + 1, step))
    for _ in range(rng.choice([0, 1, 2, 3]) if len(times) > 8 else 0):
        at = rng.randrange(1, len(times) - 3)
        del times[at : at + rng.choice([1, 1, 2])]
    return times


def _random_archive(rng, name, main, length):
    align = rng.choice(["exact", "previous", "nearest", "linear"])
    sites = None
    if main.sites and rng.random() < 0.7:
        sites = [site for site in range(1, 6) if site == main.sites[0] or rng.random() < 0.8]
        rng.shuffle(sites)
    step = int(main.step * rng.choice([1 / 3, 1 / 2, 2 / 3, 1, 1, 1.5, 2, 3]))
    phase = main.times[0] + (0 if align == "exact" else rng.choice([0, 0, 5, step // 2]))
    first, last = phase + step * rng.randint(-8, 2), length + main.step * rng.randint(-4, 8)
    if rng.random() < 0.6:
        return Archive(name, step, _times(rng, first, last, step), sites, align)
    count = 10 * main.step // step + rng.randint(0, 4)
    leads = [step * i for i in range(rng.choice([0, 0, 1]), count + 1)]
    if rng.random() < 0.3:
        leads = leads[:-6] + leads[-6::2]
    every = main.step * rng.choice([1, 2, 3, 6])
    delay = rng.choice([0, 20, main.step, 2 * main.step + 5])
    max_age = rng.choice([None, delay + every, delay + 2 * every + 10])
    return Archive(
        name, every, _times(rng, first, last, every), sites, align, leads, delay, max_age
    )


def random_window(rng: random.Random, archives: dict[str, Archive]) -> Window:
    step = archives["main"].step
    names = [name for archive in archives.values() for name in archive.values]

    def spelled(minutes):
        return minutes // step if minutes % step == 0 and rng.random() < 0.5 else f"{minutes}min"

    shift, offset = rng.choice([1, 1, 2, 3]), rng.choice([0, 0, 1])
    section = {"shift": spelled(shift * step), "offset": spelled(offset * step)}
    if rng.random() < 0.25:
        size, stride = rng.randint(1, 4), rng.choice([1, 1, 2]) * step
        parts = [Part(None, [i * stride for i in range(size)], names)]
        return Window(section | {"size": size, "stride": spelled(stride)}, parts, shift, offset)

    chosen = [rng.sample(list(x.values), rng.randint(1, 2)) for x in archives.values()]
    if rng.random() < 0.15:
        del chosen[0]
    if rng.random() < 0.5:
        chosen.append(rng.sample(names, rng.randint(1, 3)))
    parts, section["parts"] = [], {}
    for number, variables in enumerate(chosen):
        owners = [archives[name.partition("_")[0]] for name in variables]
        first = archives["main"] if any(x.name == "main" for x in owners) else owners[0]
        gaps = set(np.diff(first.leads).tolist()) if first.leads else {first.step}
        unit = min(gaps)
        if first.name != "main" and rng.random() < 0.3:
            unit = step if first.align == "exact" else rng.choice([step, 25])
        low = rng.randint(-1, 2) if any(x.leads for x in owners) else rng.randint(-5, 2)
        if rng.random() < 0.4:
            offsets = [unit * i for i in rng.sample(range(low, low + 5), rng.randint(1, 3))]
            given = [spelled(x) for x in offsets]
        else:
            stride = unit * rng.choice([1, 1, 1, 2])
            offsets = [unit * low + stride * i for i in range(rng.randint(1, 4))]
            given = {"from": spelled(offsets[0]), "to": spelled(offsets[-1])}
            if gaps != {stride}:
                given["stride"] = spelled(stride)
        parts.append(Part(f"p{number}", offsets, variables, rng.random() < 0.3))
        entry = {"offsets": given, "variables": variables, "warm_up": parts[-1].warm_up}
        section["parts"][f"p{number}"] = entry
    return Window(section, parts, shift, offset)


def expected_splits(case: Case) -> dict[str, ExpectedSplit]:
    main, window = case.archives["main"], case.window
    splits = {name: ExpectedSplit() for name in case.splits}
    for name, split in splits.items():
        for (number, site), (low, high) in itertools.product(
            enumerate(main.sites or [None]), case.splits[name]
        ):
            if not (inside := [time for time in main.times if low <= time <= high]):
                return {name: ExpectedSplit()}  # a range without a step is refused
            first = inside[0] + window.offset * main.step
            for time in range(first, inside[-1] + 1, window.shift * main.step):
                example = _unless_whole(case, time, inside) or _example(case, time, site, low, high)
                if isinstance(example, str):
                    split.left_out[example] += 1
                elif case.drop and any(np.isnan(x).any() for x in example.values()):
                    split.left_out["missing"] += 1
                else:
                    split.examples.append(example | ({"_series": np.int64(number)} if site else {}))
    return splits


def _unless_whole(case, time, inside):
    """Why the main source cannot give its span."""
    main = case.archives["main"]
    parts = [part for part in case.window.parts if set(part.variables) & set(main.values)]
    wanted = [(time, False)] + [(time + x, part.warm_up) for part in parts for x in part.offsets]
    if any(not (main.times if warm else inside)[0] <= at <= inside[-1] for at, warm in wanted):
        return "edge"
    span = range(min(wanted)[0], max(wanted)[0] + 1, main.step)
    return None if set(span) <= set(main.times) else "gap"


def _example(case, time, site, low, high):
    """The example, or why there is none."""
    example, is_outside = {"_time": np.int64(START_SECONDS + 60 * time)}, False
    for archive in case.archives.values():
        keys = [
            (p, name) for p in case.window.parts for name in p.variables if name in archive.values
        ]
        if not keys:
            continue
        wanted = {time + offset for part, _ in keys for offset in part.offsets}
        answers = _answers(archive, time, wanted)
        if answers is None:
            return "unmatched"
        column = archive.sites.index(site) if site in (archive.sites or ()) else 0
        for part, name in keys:
            steps = [answers[time + offset] for offset in part.offsets]
            used = [at for step in steps for at, _, _ in step]
            is_outside |= max(used) > high or (min(used) < low and not part.warm_up)
            values = archive.values[name][..., column]
            example[part.key(name)] = np.array([sum(w * values[i] for _, i, w in x) for x in steps])
        if archive.leads:
            issued = archive.times[steps[0][0][1][0]]
            example[f"_issued/{archive.name}"] = np.int64(START_SECONDS + 60 * issued)
    is_lacking = any(x.sites and site not in x.sites for x in case.archives.values())
    return "edge" if is_outside else "unmatched" if is_lacking else example


def _answers(archive, time, wanted):
    """For each wanted time, its (valid time, index, weight)s. None if one has no answer."""
    if not archive.leads:
        runs = [{at: (row, 0) for row, at in enumerate(archive.times)}]
    else:
        runs = [
            {issued + lead: (row, i) for i, lead in enumerate(archive.leads)}
            for row, issued in reversed(list(enumerate(archive.times)))
            if archive.delay <= time - issued <= (archive.max_age or math.inf)
        ]
    for steps in runs:
        # The times that it would have without gaps, and one more at each end.
        whole = list(steps if archive.leads else range(min(steps), max(steps) + 1, archive.step))
        whole = [2 * whole[0] - whole[1], *whole, 2 * whole[-1] - whole[-2]]
        used = {at: _aligned(whole, at, archive.align) for at in wanted}
        if all(x and x.keys() <= steps.keys() for x in used.values()):
            return {at: [(t, steps[t], w) for t, w in x.items()] for at, x in used.items()}
    return None


def _aligned(times, wanted, align):
    """{time: weight}."""
    if wanted in times:
        return {wanted: 1}
    if align == "exact" or not times[0] < wanted < times[-1]:
        return {}
    before, after = max(t for t in times if t < wanted), min(t for t in times if t > wanted)
    share = (wanted - before) / (after - before)
    if align == "linear":
        return {before: 1 - share, after: share}
    return {before if align == "previous" or share <= 0.5 else after: 1}
