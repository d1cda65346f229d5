"""Ops on what joins add to an example: steps between the source's, `_issued`, static keys."""

import cftime
import numpy as np
import pytest
import xarray as xr

from shardmill.basics.calendars import Clock
from shardmill.cutting.tile_ops import Bound, TileOps
from shardmill.ops.arrays import HOST
from shardmill.ops.batch_program import BatchProgram
from shardmill.ops.graph import Level
from shardmill.ops.parser import parse
from shardmill.ops.program import Program
from shardmill.ops.scope import Context
from shardmill.store.schema import Feature, matching
from shardmill.store.static import Static
from shardmill.store.statistics import Statistics
from support.errors import refused

OWN = dict.fromkeys(("_id", "_time", "_issued/nwp"), Feature(dtype="int64"))
OROG = np.float32([1, 3])
TIMES = np.arange(10)


def windowed(variable, offsets, part=""):
    dims, shape = (f"{part}time", "x"), (len(offsets), 2)
    return Feature(dtype="float32", shape=shape, dims=dims, variable=variable, offsets=offsets)


def bound(text, schema, target="numpy", times=TIMES, clock=None, lag=1, **more):
    figures = {"mean": 2.0, "std": 0.5, "diff_std": 4.0, "min": 1.0, "max": 3.0, "count": 2}
    values = {name: {k: np.array(x) for k, x in figures.items()} for name in ("ir", "orog")}
    statistics = Statistics("train", lag, None, {"ir": [], "orog": []}, values)
    named = {"times": times} | {f"series/{k}": OROG[None] for k in schema if k.endswith("/orog")}
    static = Static.of(xr.Dataset({"orog": ("x", OROG)}), {}, named, statistics)
    context = Context(static, "time", None, clock, "train", lag, target, **more)
    return Program(parse(text, "preprocess"), schema | OWN, context)


def applied(text, schema, **more):
    example = {k: np.zeros(x.shape, x.dtype) for k, x in (schema | OWN).items()}
    return bound(text, schema, **more).apply(example, 0, 0)


def test_offsets_keep_their_type_in_json():
    for offsets in [(0, 1), (0.0, 1.0), (-1 / 6, 0.0)]:
        found = Feature.model_validate_json(windowed("ir", offsets).model_dump_json()).offsets
        assert repr(found) == repr(offsets)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("tick", ["seconds", "nanoseconds"])
def test_time_features_between_and_beyond_the_steps(calendar, tick):
    clock, units = Clock(calendar, tick), "seconds since 1970-01-01"
    start = int(clock.midnight(2020, 1, 1))
    times = (start + np.array([0, 1800, 9000])) * clock.per_second
    offsets = (-20000.0, -1 / 6, 0.0, 1.0, 9000.5, 40000.0)
    schema = {"ir": windowed("ir", offsets)}
    more = {"times": times, "clock": clock, "step": 1800.0 * clock.per_second}
    more["joined"] = frozenset(["ir"])
    example = dict.fromkeys(OWN, times[1]) | {"ir": np.zeros((6, 2), "f4")}
    batch = {key: np.stack([x, x]) for key, x in example.items()}

    program = bound("time_features", schema, **more)
    build = TileOps(bound("time_features", schema, "build", **more), Bound(1, 1), Bound(1, 1))
    [(_, tile)] = build.on_tile({}, batch | {"#row": np.array([1, 1])}, 2)
    for step, offset in enumerate(offsets):
        seconds = start + 1800 + round(offset * 1800)
        year = cftime.num2date(seconds, units, calendar).year
        first, last = (int(clock.midnight(each, 1, 1)) for each in (year, year + 1))
        phases = {"day": seconds % 86400 / 86400, "year": (seconds - first) / (last - first)}
        for found in (
            program.apply(example, 0, 0),
            BatchProgram(program, HOST).apply(batch, 0, 0),
            tile,
        ):
            for name, phase in phases.items():
                value = found[f"time_of_{name}_sin"][..., step]
                np.testing.assert_allclose(value, np.sin(2 * np.pi * phase), atol=1e-7)


def test_an_axis_of_both_kinds_is_one_of_rows():
    schema = {"ir": windowed("ir", (0.0, 1.0)), "power": windowed("power", (0, 1))}
    program = bound("time_features | stack_channels", schema, clock=Clock("standard"))
    assert repr(program.schema()["channels"].offsets) == "(0, 1)"


def test_joined_variables_are_given_by_example():
    schema = {"ir": windowed("ir", (0.0,)), "power": windowed("power", (0,))}
    outputs = bound("log1p", schema, "build", joined=frozenset(["ir"])).outputs
    assert (outputs["ir"].level, outputs["power"].level) == (Level.EXAMPLE, Level.STEP)


def test_a_scaled_difference_allows_for_rounding():
    applied("difference(scale=True)", {"ir": windowed("ir", (1 / 3, 4 / 3, 7 / 3))})
    with refused("diff_std is of steps 1 apart"):
        applied("difference(scale=True)", {"ir": windowed("ir", (0.0, 0.5))})


def test_a_joined_key_has_no_history():
    with refused("is from a joined source"):
        bound("split_targets(1, 'ir') | context_history('ir')", {"ir": windowed("ir", (0.0, 0.5))})


def test_issued_is_shardmills_own():
    schema = {"nwp": windowed("nwp", (0,)), "ir": windowed("ir", (0,))}
    assert matching("nwp", ["_issued/nwp", "inputs/nwp"]) == ["inputs/nwp"]
    assert list(applied("keep('ir')", schema)) == ["ir", *OWN]
    with refused("shardmill's own"):
        bound("copy('ir', '_issued/nwp')", schema)


STATIC = Feature(dtype="float32", shape=(2,), dims=("x",), variable="orog", per_series=True)
PARTS = {
    "inputs/orog": STATIC,
    "inputs/ir": windowed("ir", (-1, 0), "inputs/"),
    "targets/ir": windowed("ir", (1,), "targets/"),
}


@pytest.mark.parametrize(
    ("text", "inputs", "targets"),
    [
        ("stack_channels", ("orog", "ir"), ("ir",)),
        ("stack_channels(['ir', 'orog'])", ("ir", "orog"), ("ir", "orog")),
        ("stack_channels('ir')", ("ir",), ("ir",)),
    ],
)
def test_a_static_key_joins_the_channels_of_its_part(text, inputs, targets):
    schema = bound(text, PARTS).schema()
    assert schema["inputs/channels"].channels == inputs
    assert schema["targets/channels"].channels == targets
    assert ("inputs/orog" in schema) == ("orog" not in inputs)


@pytest.mark.parametrize("text", ["normalize", "normalize(key='orog')"])
def test_a_static_key_is_normalised_and_broadcast(text):
    channels = applied(f"{text} | stack_channels", PARTS)["inputs/channels"]
    assert channels[..., 0].tolist() == [[-2, 2], [-2, 2]]
    assert list(bound(text, PARTS, "build").static_changes()[0]) == ["orog"]


def test_a_part_of_static_keys_alone_has_no_window_axis():
    schema = {"ground/orog": STATIC, "inputs/ir": PARTS["inputs/ir"]}
    assert applied("stack_channels", schema)["ground/channels"].tolist() == [[1], [3]]
