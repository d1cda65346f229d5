import numpy as np
import pytest
import tensorflow as tf
from google_crc32c import value as crc32c

from shardmill.store import checksums, records
from shardmill.store.records import Records, Template
from shardmill.store.schema import Feature

VARYING = {"x": Feature(dtype="int16", shape=(None, 2))}


def example(**values: bytes) -> tf.train.Example:
    feature = {key: {"bytes_list": {"value": [value]}} for key, value in values.items()}
    return tf.train.Example(features={"feature": feature})


def random_rows(count: int, size: int) -> np.ndarray:
    values = np.random.default_rng(0).integers(0, 256, (count, size))
    return records.encode({"x": values}, {"x": Feature(dtype="uint8", shape=(size,))})


# Around these sizes a length takes one byte more.
@pytest.mark.parametrize("sizes", [range(135), range(16_360, 16_390), [2**21]])
def test_records_are_the_bytes_that_tensorflow_writes(sizes, tmp_path):
    ours, path = b"", tmp_path / "theirs"
    with tf.io.TFRecordWriter(str(path)) as writer:
        for size in sizes:
            values = np.random.default_rng(size).integers(0, 256, (2, size), np.uint8)
            schema = {"x": Feature(dtype="uint8", shape=(size,))}
            ours += records.encode({"x": values}, schema).tobytes()
            for row in values:
                writer.write(example(x=row.tobytes()).SerializeToString())
    assert ours == path.read_bytes()


def test_each_key_holds_its_little_endian_c_order_bytes():
    arrays = {
        "inputs/é": np.arange(12).astype(">f4").reshape(2, 3, 2).T,
        "flag": np.array([[True], [False]]),
        "_id": np.array([2**40, -1]),
    }
    schema = {key: Feature(dtype=a.dtype.name, shape=a.shape[1:]) for key, a in arrays.items()}
    rows = records.encode(arrays, schema | {"height": Feature(dtype="int8", per_series=True)})
    little = {key: array.astype(array.dtype.newbyteorder("<")) for key, array in arrays.items()}
    for number, row in enumerate(rows):
        expected = example(**{key: array[number].tobytes() for key, array in little.items()})
        assert tf.train.Example.FromString(row[12:-4].tobytes()) == expected
    np.testing.assert_equal(records.decode_rows(rows, schema, Template.of(schema)), arrays)


@pytest.mark.parametrize("length", [0, 1, 40, 5000])
def test_a_shape_that_varies_is_stored_beside_its_array(length):
    values = np.arange(2 * length, dtype="<i2").reshape(1, length, 2)
    rows = records.encode({"x": values}, VARYING)
    expected = example(x=values.tobytes(), **{"_shape/x": np.array([length, 2], "<i8").tobytes()})
    assert tf.train.Example.FromString(rows[0, 12:-4].tobytes()) == expected
    decoded = records.decode(rows[0, 12:-4], VARYING)["x"][None]
    np.testing.assert_array_equal(decoded, values, strict=True)


@pytest.mark.parametrize("other_size", [5, 9])
def test_scatter_puts_records_of_any_size_at_their_slots(other_size):
    first, second = random_rows(2, 5), random_rows(3, other_size)[2:]
    pieces = [(np.array([2, 0]), Records.of_rows(first)), (np.array([1]), Records.of_rows(second))]
    placed, expected = records.scatter(pieces), list(map(bytes, [first[1], second[0], first[0]]))
    assert list(map(bytes, placed)) == expected
    assert list(map(bytes, placed.between(1, 3))) == expected[1:]


def test_damage_to_any_byte_of_a_record_is_found():
    (whole,) = random_rows(1, 10)
    rows = whole ^ np.eye(len(whole) + 1, len(whole), dtype=np.uint8)
    assert records.damaged(rows).tolist() == [True] * len(whole) + [False]


@pytest.mark.parametrize(("count", "size"), [(1, 0), (7, 1), (3, 70_001), (1237, 5), (64, 9)])
def test_a_files_checksum_follows_from_its_records_frames(count, size):
    rows = random_rows(count, size)
    crcs = records.frame_crcs(records.footers(rows), rows.shape[1])
    assert crcs.tolist() == [crc32c(row.tobytes()) for row in rows]
    assert checksums.joined(crcs, rows.shape[1]) == crc32c(rows.tobytes())


@pytest.mark.parametrize("size", [2, 6, 96])
def test_many_small_records_have_the_checksums_that_tensorflow_writes(size, tmp_path):
    rows = random_rows(1500, size)
    with tf.io.TFRecordWriter(str(tmp_path / "records")) as writer:
        for row in rows:
            writer.write(row[12:-4].tobytes())
    assert rows.tobytes() == (tmp_path / "records").read_bytes()
