import pytest

from shardmill.ops.parser import parse
from support.errors import refused


def calls(text):
    return [(call.name, call.args, call.kwargs) for call in parse(text, "preprocess")]


@pytest.mark.parametrize(
    "text",
    ["a|b(1)", "a() | b(1)", "  a\n| b( 1, )\n", "a |\r\n\tb(1) |", "a  # first\n| b(1)  # last"],
)
def test_spaces_lines_and_comments_do_not_matter(text):
    assert calls(text) == [("a", [], {}), ("b", [1], {})]


@pytest.mark.parametrize("text", [None, "", " \n"])
def test_no_text_is_no_op(text):
    assert calls(text) == []


def test_arguments_are_literals_and_may_hold_a_bar():
    assert calls("a(-1.5e1, 'x|y)', [None, True], z={'k': (1, 2)})") == [
        ("a", [-15.0, "x|y)", [None, True]], {"z": {"k": (1, 2)}})
    ]


@pytest.mark.parametrize(
    "text",
    [
        "clip(open('ran', 'w'))",
        "open('ran', 'w').close()",
        "clip(min=[open('ran', 'w') for _ in 'a'])",
        "clip(f\"{open('ran', 'w')}\")",
        "clip(**{'a': open('ran', 'w')})",
        "clip) or open('ran', 'w') or (clip",
        "open('ran', 'w')",
    ],
)
def test_text_is_never_evaluated(bench, tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    with refused("preprocess"):
        bench.program(text, x=[1.0])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "marked", "words"),
    [
        ("log1p | normalise | log1p", "normalise", "normalize"),
        ("log1p | cast(float16)", "float16", "literal"),
        ("log1p | cast('half')", "cast('half')", "float16"),
        ("log1p | cast", "cast", "dtype"),
        ("log1p\n| clip(minimum=0)", "clip(minimum=0)", "min, max"),
        ("clip('a')", "clip('a')", "min should be a valid number"),
        ("copy('x', 'é') | keep('xx')", "keep('xx')", "no key 'xx'"),
        ("drop('x') | log1p(key='x')", "log1p(key='x')", "no key 'x'"),
        ("reshape([3])", "reshape([3])", "(2,)"),
        ("log1p | 3", "3", "expected an op"),
        ("log1p | clip(0 1)", "0", "cannot read"),
    ],
)
def test_a_mistake_is_marked_in_the_text(bench, text, marked, words):
    with pytest.raises(ValueError, match=r"^preprocess: ") as caught:
        bench.program(text, x=[1.0, 2.0])
    message, line, marks = str(caught.value).split("\n")
    assert words in message
    assert line[marks.index("^") : len(marks)] == marked


@pytest.mark.parametrize(
    "text", ["a|" * 300 + "a", "a|" * 20_000 + "a", "a(" + "[" * 5000, "a" * 60_000, "a\0", "# a"]
)
def test_unreasonable_text_is_a_plain_error(text):
    with refused("preprocess"):
        parse(text, "preprocess")
