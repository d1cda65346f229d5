import numpy as np
import pytest

from support.errors import refused

NAN = float("nan")


def test_value_range_takes_integers_only_for_want_of_floats(bench):
    image, labels = np.uint8([0, 255]), np.int32([3, 4])
    found = bench.lists("value_range", image=image, labels=labels)
    assert found == {"image": [-1, 1], "labels": [3, 4]}
    assert bench.lists("value_range", image=image, x=[0.0, 0]) == {"image": [0, 255], "x": [-1, -1]}


@pytest.mark.parametrize(
    ("text", "given", "expected"),
    [
        ("value_range", [0.0, 127.5, 255, 510], [-1, 0, 1, 3]),
        ("value_range(0, 1, 10, 20, True)", [5.0, 15, 30, NAN], [0, 0.5, 1, NAN]),
        ("value_range(0, 1, [0, 10], [2, 50])", [[1.0, 20], [2, 50]], [[0.5, 0.25], [1, 1]]),
        ("value_range(0, 1, [0, 10], 20)", [5.0, 15], [0.25, 0.5]),
        ("value_range(key='x')", np.uint8([0, 51, 255]), [-1, -0.6, 1]),
        ("value_range", np.uint8([0, 51, 255]), [-1, -0.6, 1]),
        ("value_range", np.float64([51]), [-0.6]),
        ("clip(0, 2)", [-1.0, 1, 3, NAN], [0, 1, 2, NAN]),
        ("clip(max=2)", [-np.inf, np.inf], [-np.inf, 2]),
        ("log1p", [0.0, np.e - 1, NAN], [0, 1, NAN]),
        ("fill_nan", [1.0, NAN], [1, 0]),
        ("coarsen(2)", [[[1.0, 2, 5, NAN], [3, 6, NAN, 8]]], [[[3, 6.5]]]),
        ("coarsen(y=2)", [[1.0, 3, NAN, NAN], [0, 1, 2, 3]], [[2, NAN], [0.5, 2.5]]),
        ("coarsen({'y': 2}, boundary='trim')", np.uint8([[255, 253, 9]]), [[254]]),
        ("difference", [0.0, 1, 4, 9], [1, 3, 5]),
        ("difference(key='x')", np.uint8([5, 2]), [-3]),
    ],
)
def test_float32_results(bench, text, given, expected):
    result = bench.run(text, x=given)["x"]
    np.testing.assert_allclose(result, np.float32(expected), rtol=1e-6, atol=1e-7, strict=True)


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        ("float16", [2049.0, 65519, NAN, np.inf], [2048, 65504, NAN, np.inf]),
        ("bfloat16", [257.0, 101325], [256, 101376]),
        ("float64", [0.5], [0.5]),
        ("float32", np.int64([2**24 + 1]), [2**24]),
        ("int8", [-128.9, 127.9], [-128, 127]),
        ("uint16", np.int64([0, 65535]), [0, 65535]),
        ("uint8", np.array([True, False]), [1, 0]),
        ("bool", [0.0, 0.5], [0, 1]),
    ],
)
def test_cast(bench, dtype, given, expected):
    result = bench.run(f"cast('{dtype}', key='x')", x=given)["x"]
    assert result.dtype.name == dtype
    np.testing.assert_array_equal(result.astype("f8"), expected)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("cast('float16')", 65520.0),
        ("cast('float16')", -101325.0),
        ("cast('uint8')", 256.0),
        ("cast('uint8')", -1.0),
        ("cast('int32')", NAN),
        ("cast('bool')", NAN),
        ("log1p", -1.0),
    ],
)
def test_a_value_without_a_result_is_refused_by_name(bench, text, value):
    with refused("`pressure`"):
        bench.numpy(text, pressure=[0.0, value])
    assert "`pressure`" in bench.tensorflow(text, pressure=[0.0, value])["refused"][0]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_ops_follow_a_narrow_cast(bench, dtype):
    text = f"cast('{dtype}') | fill_nan(2) | clip(0, 3) | coarsen(y=2) | pad_to_shape([None, 2])"
    assert bench.lists(text, x=[[NAN, 8]]) == {"x": [[2.5, 0]]}


def test_a_limit_beyond_an_integer_type_is_no_limit(bench):
    assert bench.lists("clip(-5, 300, key='x')", x=np.uint8([0, 255])) == {"x": [0, 255]}
    assert bench.lists("clip(1, 300, key='x')", x=np.uint8([0, 255])) == {"x": [1, 255]}


def test_the_mask_is_true_where_a_value_was(bench):
    assert bench.lists("fill_nan(-1, mask=True)", x=[1.0, NAN]) == {
        "x": [1, -1],
        "x_mask": [True, False],
    }


def test_the_default_keys_are_the_floating_point_ones(bench):
    assert bench.lists("clip(0, 1)", a=[5.0], b=np.float64([5]), n=[5]) == {
        "a": [1],
        "b": [1],
        "n": [5],
    }


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("key='u10'", {"u10": [1]}),
        ("key=['u10', 't']", {"u10": [1], "t": [1]}),
        ("key='?10'", {"u10": [1], "v10": [1]}),
        ("inkey='t', outkey='new'", {"new": [1]}),
        ("inkey='*10', outkey='{key}_low'", {"u10_low": [1], "v10_low": [1]}),
    ],
)
def test_keys_are_names_lists_or_globs(bench, keys, expected):
    example = {"u10": [5.0], "v10": [5.0], "t": [5.0]}
    assert bench.lists(f"clip(0, 1, {keys})", **example) == example | expected


def test_stack_channels_broadcasts_and_names(bench):
    example = {"a": [[1.0, 2], [3, 4]], "b": [5.0, 6]}
    assert bench.lists("stack_channels", **example) == {
        "channels": [[[1, 5], [2, 5]], [[3, 6], [4, 6]]]
    }
    assert bench.lists("stack_channels(fold='y')", **example) == {
        "channels": [[1, 2, 5], [3, 4, 6]]
    }
    feature = bench.program("stack_channels(fold='y')", **example).schema()["channels"]
    assert (feature.dims, feature.channels) == (("time", "channel"), ("a_0", "a_1", "b"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("clip", "min, max or both"),
        ("cast('bool') | clip(0, 1, key='x')", "is bool"),
        ("clip(2, 1)", "not above"),
        ("clip(0, key='x', inkey='x')", "or else"),
        ("clip(0, inkey='x', outkey='_id')", "own"),
        ("value_range(in_max=0)", "empty"),
        ("value_range(in_min=[0, 1])", "last axis"),
        ("coarsen(y=2)", "trim"),
        ("coarsen(z=2)", "'z'"),
        ("coarsen(time=2)", "'time'"),
        ("difference", "one step"),
        ("log1p | log1p | normalize", "source.prepare"),
        ("log1p | value_range | normalize", "source.prepare"),
        ("value_range | log1p | normalize", "source.prepare"),
        ("time_features", "no dates"),
    ],
)
def test_mistakes(bench, text, words):
    with refused(words):
        bench.program(text, x=[[1.0, 2, 3]])
