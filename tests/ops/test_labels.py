import numpy as np
import pytest

from support.errors import refused

PLACES = ["Zürich", "New York, NY", "nowhere"]


@pytest.mark.parametrize(
    ("content", "sep"),
    [
        ("New York, NY\nZürich\n".encode(), None),
        ("New York, NY \r\nZürich\r\n\r\n".encode("utf-8-sig"), None),
        ("New York, NY\rZürich".encode(), None),
        ("Zürich\t1\r\nNew York, NY\t0\r\n".encode("utf-16"), "\t"),
        ('Zürich,1\n\n"New York, NY",0\n'.encode(), ","),
        ('"Zürich"; "1"\n"New York, NY"; "0"'.encode(), ";"),
        ("Zürich   1 \nNew York, NY 0".encode(), " "),
    ],
)
def test_lookup_reads_files_as_people_save_them(bench, tmp_path, content, sep):
    (path := tmp_path / "places.txt").write_bytes(content)
    assert bench.lists(f"lookup('{path}', sep={sep!r})", x=PLACES) == {"x": [1, 0, -1]}


@pytest.mark.parametrize("names", [["b", "a"], [b"b", b"a"]])
def test_lookup_reads_an_npz(bench, tmp_path, names):
    np.savez(path := tmp_path / "t.npz", fnames=names, other=names[::-1])
    assert bench.lists(f"lookup('{path}')", x=["a", "b", ""]) == {"x": [1, 0, -1]}
    assert bench.lists(f"lookup('{path}', 'other')", x=["a", "b"]) == {"x": [0, 1]}
    with refused("'third'", "fnames, other"):
        bench.program(f"lookup('{path}', 'third')", x=["a"])


def test_lookup_unpickles_nothing(bench, tmp_path):
    np.savez(path := tmp_path / "t.npz", fnames=np.array(["a"], object))
    with refused("t.npz", "dtype=str"):
        bench.program(f"lookup('{path}')", x=["a"])


@pytest.mark.parametrize(
    ("content", "sep", "words"),
    [
        (None, None, "cannot read"),
        (b"\n", None, "no entries"),
        (b"a\n\nb", None, "line 2"),
        (b"a\nb\na", None, "twice"),
        (b"name,id\na,1", ",", "line 1"),
        (b"a;1", ",", "text,integer"),
        ("Zürich".encode("latin-1"), None, "UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused(bench, tmp_path, content, sep, words):
    path = tmp_path / "t.txt"
    if content is not None:
        path.write_bytes(content)
    with refused("t.txt", words):
        bench.program(f"lookup('{path}', sep={sep!r})", x=["a"])


def test_text_may_be_reshaped_before_and_computed_with_after(bench, tmp_path):
    (path := tmp_path / "t.txt").write_text("a\nb\nlonger")
    text = f"pad_to_shape([3], key='x') | pad_to_shape([4], 'longer', key='x') | lookup('{path}')"
    assert bench.lists(text + "| clip(-1, 1, key='x')", x=["b", "a"]) == {"x": [1, 0, -1, 1]}


@pytest.mark.parametrize(
    ("arguments", "labels", "expected"),
    [
        ("3", 1, [0, 1, 0]),
        ("3", [0, 2, 2], [1, 0, 1]),
        ("3, multi=False", [0, 2, -1], [[1, 0, 0], [0, 0, 1], [0, 0, 0]]),
        ("2, on=0.75, off=0.25", [[0, 0], [1, 0]], [[0.75, 0.25], [0.75, 0.75]]),
    ],
)
def test_onehot(bench, arguments, labels, expected):
    assert bench.lists(f"onehot({arguments})", labels=labels) == {"labels": expected}


def test_onehot_writes_to_key_result(bench):
    assert bench.lists("onehot(2, 'x', 'hot')", x=[1]) == {"x": [1], "hot": [0, 1]}
