"""Kinds of store, and sources made of several files."""

import shutil
from pathlib import Path

import pytest
import xarray as xr

from support.errors import refused, warnings_with
from support.sources import counting_on, counting_source
from support.stored import snapshot, starts, windows

FIVE_STEPS = [[0, 1, 2], [1, 2, 3], [2, 3, 4]]

KINDS = {
    "zarr 2": ("a.zarr", {"zarr_format": 2, "consolidated": False}),
    "zarr 2, consolidated": ("a.zarr", {"zarr_format": 2, "consolidated": True}),
    "zarr 3": ("a.zarr", {"zarr_format": 3, "consolidated": False}),
    "zarr 3, consolidated": ("a.zarr", {"zarr_format": 3, "consolidated": True}),
    "zarr 3, sharded": ("a.zarr", {"encoding": {"t2m": {"chunks": (1,), "shards": (2,)}}}),
    "zarr without a suffix": ("archive", {}),
    "netcdf 3": ("a.nc", {"format": "NETCDF3_64BIT"}),
    "netcdf 4": ("a.nc", {"encoding": {"t2m": {"zlib": True, "chunksizes": (2,)}}}),
}


def save_pieces(workspace, source, **pieces) -> list[str]:
    """Saves NAME.nc for each NAME=(first step, last step)."""
    return [
        workspace.save(source.isel(time=slice(first, last + 1)), f"{name}.nc")
        for name, (first, last) in pieces.items()
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_store_gives_the_same_windows_and_no_warning(workspace, kind):
    name, options = KINDS[kind]
    result = workspace.build(workspace.save(counting_source(5), name, **options))
    assert windows(workspace.open()["train"]) == FIVE_STEPS
    assert list(result.warnings) == []


@pytest.mark.parametrize("inside", [".", "a.zarr"], ids=["at the top", "in a folder"])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_zipped_zarr_store(workspace, zarr_format, inside):
    store = Path(workspace.save(counting_source(5), "a.zarr", zarr_format=zarr_format))
    root = store if inside == "." else store.parent
    path = shutil.make_archive(str(workspace.root / "packed.zarr"), "zip", root, inside)
    assert workspace.windows(path) == FIVE_STEPS


@pytest.mark.parametrize("name", ["a.zarr", "a.nc"])
def test_a_group_inside_a_store(workspace, name):
    path = workspace.save(counting_source(5), name, group="surface")
    assert workspace.windows(path, source={"group": "surface"}) == FIVE_STEPS


def test_a_path_may_be_a_url(workspace):
    assert workspace.windows(f"file://{workspace.save(counting_source(5))}") == FIVE_STEPS


def test_a_build_leaves_its_source_alone(workspace):
    path = workspace.save(counting_source(5))
    before = snapshot(path)
    workspace.build(path)
    assert snapshot(path) == before


def test_files_are_joined_in_time_order_whatever_their_names(workspace):
    save_pieces(workspace, counting_source(5), c=(0, 1), a=(2, 2), b=(3, 4))
    assert workspace.windows(workspace.root / "*.nc") == FIVE_STEPS


def test_a_list_may_mix_kinds_of_store(workspace):
    source = counting_source(5)
    late = workspace.save(source.isel(time=slice(2, None)), "late.zarr")
    assert workspace.windows([late, *save_pieces(workspace, source, early=(0, 1))]) == FIVE_STEPS


def test_an_absent_file_in_a_series_is_a_gap(workspace):
    paths = save_pieces(workspace, counting_source(9), a=(0, 2), c=(6, 8))
    assert workspace.windows(paths) == [[0, 1, 2], [6, 7, 8]]


def test_variables_are_merged_on_the_times_that_all_have(workspace):
    t = counting_source(10).rename(t2m="t")
    q = (-t).rename(t="q")
    paths = save_pieces(workspace, t, t1=(0, 4), t2=(5, 9)) + save_pieces(workspace, q, q=(2, 9))
    split = workspace.train(paths)
    assert starts(split, "t") == [2, 3, 4, 5, 6, 7]
    assert starts(split, "q") == [-2, -3, -4, -5, -6, -7]
    assert workspace.plan(paths).steps_left_out == {"not_in_every_variable": 2}


def test_a_variable_that_was_not_asked_for_costs_no_steps(workspace):
    source = counting_source(5)
    save_pieces(workspace, source, a=(0, 4))
    save_pieces(workspace, source.rename(t2m="rain"), b=(2, 4))
    assert workspace.windows(workspace.root / "*.nc", source={"variables": ["t2m"]}) == FIVE_STEPS


def test_a_file_without_time_adds_static_variables(workspace):
    workspace.save(counting_source(5, cells=2), "fields.nc")
    workspace.save(xr.Dataset({"height": ("cell", [5.0, 50.0])}), "orography.nc")
    assert workspace.dataset(workspace.root / "*.nc").static["height"].values.tolist() == [5, 50]


@pytest.mark.parametrize(
    ("keep", "expected"), [("first", [0, 1, 2, -3]), ("last", [0, -1, -2, -3])]
)
def test_duplicates_chooses_between_files_that_overlap(workspace, keep, expected):
    source = counting_source(4)
    paths = save_pieces(workspace, source, a=(0, 2)) + save_pieces(workspace, -source, b=(1, 3))
    assert workspace.windows(paths, source={"duplicates": keep}, window={"size": 4}) == [expected]


def test_each_file_is_decoded_with_its_own_packing_and_time_units(workspace):
    source = counting_source(5)
    for name, steps, scale, day in [("a.nc", [0, 1], 0.5, "01"), ("b.nc", [2, 3, 4], 0.25, "02")]:
        encoding = {
            "t2m": {"dtype": "int16", "scale_factor": scale, "_FillValue": -1},
            "time": {"units": f"hours since 2020-01-{day}"},
        }
        workspace.save(source.isel(time=steps), name, encoding=encoding)
    assert workspace.windows(workspace.root / "*.nc") == FIVE_STEPS


def test_a_damaged_file_outside_every_split_is_never_decoded(workspace):
    source = counting_on(range(10))
    early = workspace.save(source.isel(time=slice(0, 5)), zarr_format=3)
    late = workspace.save(source.isel(time=slice(5, 10)), zarr_format=3)
    Path(late, "t2m", "c", "0").write_bytes(b"not a chunk")
    assert workspace.windows([early, late], splits={"train": {"to": 4}}) == FIVE_STEPS


@pytest.mark.parametrize(
    "change",
    [
        lambda source: source.isel(cell=[0]),
        lambda source: source.assign_coords(cell=[10, 30]),
        lambda source: source.assign(t2m=source.t2m.assign_attrs(units="degC")),
        lambda source: source.convert_calendar("noleap"),
    ],
    ids=["shape", "coordinates", "units", "calendar"],
)
def test_files_that_disagree_are_an_error_that_names_both(workspace, change):
    source = counting_source(6, cells=2).assign_coords(cell=[10, 20])
    source["t2m"].attrs["units"] = "K"
    save_pieces(workspace, source, early=(0, 2))
    save_pieces(workspace, change(source), late=(3, 5))
    with refused("early.nc", "late.nc"):
        workspace.plan(workspace.root / "*.nc")


@pytest.mark.parametrize("name", ["nowhere.zarr", "nowhere.nc", "nowhere/*.nc"])
def test_an_absent_source_is_an_error_and_nothing_is_written(workspace, name):
    with refused(name):
        workspace.build(workspace.root / name)
    assert not workspace.output.exists()


@pytest.mark.parametrize(
    "content", [b"", b"<html>Not found</html>", b"\x89HDF\r\n\x1a\n cut short"]
)
def test_an_unreadable_file_is_an_error_that_names_it(workspace, content):
    save_pieces(workspace, counting_source(5), whole=(0, 4))
    (workspace.root / "broken.nc").write_bytes(content)
    with refused("broken.nc"):
        workspace.plan(workspace.root / "*.nc")


def test_a_folder_that_is_no_store_is_an_error(workspace):
    (workspace.root / "empty.zarr").mkdir()
    with refused("empty.zarr"):
        workspace.plan(workspace.root / "empty.zarr")


def test_a_source_without_steps_is_an_error(workspace):
    with refused():
        workspace.plan(workspace.save(counting_source(0), "empty.nc"))


def test_a_variable_that_cannot_be_stored_is_a_warning_by_default(workspace):
    result = workspace.build(counting_source(3).assign(remark=("time", ["a", "b", "c"])))
    assert warnings_with(result, "remark")
    assert "remark" not in workspace.open()["train"][0]


def test_a_variable_that_cannot_be_stored_is_an_error_when_asked_for(workspace):
    source = counting_source(3).assign(remark=("time", ["a", "b", "c"]))
    with refused("remark"):
        workspace.plan(source, source={"variables": ["t2m", "remark"]})


def test_a_mistyped_variable_is_an_error_that_names_the_right_one(workspace):
    with refused("source.variables", "t2n", "t2m"):
        workspace.plan(counting_source(3), source={"variables": ["t2n"]})
