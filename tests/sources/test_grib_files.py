"""GRIB as files: what lies between messages, damage, stores, and what a read costs."""

import os
import pickle

import eccodes
import numpy as np
import pytest

from shardmill.sources.formats.grib import unpacking
from shardmill.sources.formats.grib.messages import is_grib
from support.errors import refused
from support.grib import decodes, hours, member, message, save, series

BULLETIN = b"\x01\r\r\n777\r\r\nHTXA50 EGRR 010000 GRIB\r\r\n"


def steps(count=3, **keys):
    return [message(np.arange(6.0).reshape(2, 3) + n, hour=n, **keys) for n in range(count)]


def sections(content):
    """Of a GRIB 2 message, by number."""
    found, at = {}, 16
    while at < len(content) - 4:
        size = int.from_bytes(content[at : at + 4])
        found[content[at + 4]], at = content[at : at + size], at + size
    return found


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize(
    "wrapped",
    [
        lambda x: BULLETIN + x + b"\r\r\n\x03",
        lambda x: x + bytes(-len(x) % 120),
        lambda x: x + bytes(-len(x) % 2048),
        lambda x: len(x).to_bytes(4) + x + len(x).to_bytes(4),
    ],
    ids=["bulletins", "padding", "blocks", "fortran"],
)
def test_what_lies_between_messages_is_passed_over(tmp_path, edition, wrapped):
    path = save(tmp_path / "no_ending", *map(wrapped, steps(edition=edition)))
    assert series(member(path)) == [0, 1, 2]
    assert os.listdir(tmp_path) == ["no_ending"]


@pytest.mark.parametrize("head", [b"GRIB,flow\n1,2\n", b"CDF\1\0\0\0\0\0\0\0\4GRIB\0\0\0\2", b""])
def test_the_word_alone_makes_no_grib(head):
    assert not is_grib(head)


def test_a_message_may_have_several_fields_that_share_a_bitmap(tmp_path):
    values, messages = np.array([[1, np.nan, 3], [4, 5, 6]]), []
    for hour in (0, 6):
        u, v = (message(values * n + hour, name, hour) for n, name in ((1, "u10"), (2, "v10")))
        second = sections(v) | {6: b"\0\0\0\6\6\xfe"}
        body = u[16:-4] + b"".join(second[n] for n in (4, 5, 6, 7)) + b"7777"
        messages.append(u[:8] + (len(body) + 16).to_bytes(8) + body)
    dataset = member(save(tmp_path / "a.grib2", *messages)).dataset
    np.testing.assert_array_equal(dataset.u10, [values, values + 6])
    np.testing.assert_array_equal(dataset.v10, [2 * values, 2 * values + 6])


def test_a_first_edition_message_may_be_over_8_megabytes(tmp_path):
    grid = {"Ni": 2400, "Nj": 1801, "iDirectionIncrement": 10, "jDirectionIncrement": 10}
    grid |= {"latitudeOfFirstGridPoint": 18000, "longitudeOfLastGridPoint": 23990}
    values = np.arange(2400 * 1801) % 1000
    large = message(values, edition=1, grid=grid, bitsPerValue=32)
    assert len(large) > 2**24
    found = member(save(tmp_path / "a.grib", large, message(1, "u10", edition=1))).dataset
    np.testing.assert_array_equal(found.t2m.values.ravel(), values)


@pytest.mark.parametrize("edition", [1, 2])
def test_a_file_cut_anywhere_in_a_message_is_an_error(tmp_path, edition):
    first, second = steps(2, edition=edition)
    for length in (*range(1, 20), *range(20, len(second), 7), len(second) - 1):
        with refused("b.grib", "cut short"):
            member(
                [
                    save(tmp_path / "a.grib", first),
                    save(tmp_path / "b.grib", first, second[:length]),
                ]
            )


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize(
    "damaged",
    [
        lambda x: b"GRXB" + x[4:],
        lambda x: x[:7] + b"\7" + x[8:],
        lambda x: x[:-4] + b"7677",
        lambda x: x[:60] + x[70:],
        lambda x: x[: len(x) // 2],
        lambda x: x[30:],
        lambda x: bytes(len(x)),
        lambda x: x.replace(b"\1\1\1\0", b"\15\1\1\0", 1),
    ],
    ids=["start", "edition", "end", "shorter", "half", "headless", "zeros", "date"],
)
def test_a_damaged_message_is_an_error_and_no_gap(tmp_path, edition, damaged):
    first, second, third = steps(edition=edition)
    with refused("a.grib", f"byte {len(first)}"):
        member(save(tmp_path / "a.grib", first, damaged(second), third))


def test_a_file_that_changes_after_it_was_opened_is_an_error(tmp_path):
    source = member(path := save(tmp_path / "a.grib", *steps()))
    save(path, b"\0", *steps())
    with refused("a.grib", "changed"):
        series(source)
    save(path, *steps(2))
    with refused("a.grib", "shorter"):
        series(source)


def test_only_the_wanted_fields_are_decoded(tmp_path, monkeypatch):
    decoded = decodes(monkeypatch)
    source = member(save(tmp_path / "a.grib", *steps(9), *steps(9, name="msl")))
    assert decoded == []
    assert source.dataset.t2m.variable[[7, 1], 0, 0].values.tolist() == [7, 1]
    assert sorted(decoded) == [1, 7]


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize("bits", [8, 12, 16, 24])
def test_numpy_unpacks_the_same_bits_as_eccodes(monkeypatch, edition, bits):
    rng = np.random.default_rng(bits)
    if bits != 12:
        monkeypatch.delattr(unpacking, "opened")
    for mean, spread in ((280, 20), (-3, 10), (1e-6, 1e-7), (5e7, 1e9), (101325, 1)):
        content = message(rng.normal(mean, spread, (7, 11)), edition=edition, bitsPerValue=bits)
        expected = eccodes.codes_get_values(eccodes.codes_new_from_message(content))
        found = unpacking.unpacked(memoryview(content), 77)
        np.testing.assert_array_equal(found.astype("f4"), expected.astype("f4"))


def test_ccsds_in_float32_is_the_rounded_float64():
    content = message(np.random.default_rng(0).normal(280, 9, (7, 11)), packingType="grid_ccsds")
    expected = eccodes.codes_get_values(eccodes.codes_new_from_message(content)).astype("f4")
    np.testing.assert_array_equal(unpacking.unpacked(memoryview(content), 77), expected)


@pytest.mark.parametrize("edition", [1, 2])
def test_a_decimal_scale_counts(edition):
    content = message(
        [[0, 0.1], [0.2, 25.5]], edition=edition, bitsPerValue=0, decimalScaleFactor=1
    )
    assert unpacking.unpacked(memoryview(content), 4) == pytest.approx([0, 0.1, 0.2, 25.5])


def test_the_index_takes_few_bytes_for_each_message(tmp_path):
    few, many = (member(save(tmp_path / f"{n}.grib", *steps(n))) for n in (10, 210))
    assert len(pickle.dumps(many)) - len(pickle.dumps(few)) < 200 * 100


def read_in_ranges(place, tmp_path):
    noise = np.random.default_rng(0).integers(0, 2**20, (80, 4000)).astype(float)
    grid = {"Ni": 4000, "Nj": 80, "iDirectionIncrementInDegrees": 0.01}
    grid |= {"jDirectionIncrementInDegrees": 0.5, "latitudeOfFirstGridPointInDegrees": 39.5}
    grid |= {"longitudeOfLastGridPointInDegrees": 39.99}
    messages = [message(noise + n, hour=n, grid=grid) for n in range(8)]
    paths = [save(tmp_path / f"{n}.grib2", *messages[n : n + 4]) for n in (0, 4)]
    urls = [place.upload(path) for path in paths]
    place.proxy.reset()
    source = member(urls)
    assert hours(source) == list(range(8))
    assert sum(each.size for each in place.proxy.log) < 0.7 * sum(map(len, messages))
    place.proxy.reset()
    np.testing.assert_array_equal(source.dataset.t2m[5], noise + 5)
    assert [each.size for each in place.proxy.log if each.range] == [len(messages[5])]


def test_a_bucket_is_read_in_ranges(bucket, tmp_path):
    read_in_ranges(bucket, tmp_path)


def test_a_web_server_is_read_in_ranges(site, tmp_path):
    read_in_ranges(site, tmp_path)
