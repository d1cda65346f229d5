"""Reports, parsed as a browser would parse them."""

import base64
import html.parser
import io
import re
from xml.etree import ElementTree

import matplotlib.image
import numpy as np
import pytest
import xarray as xr

from shardmill.assist.reporting.page import write_report
from support.sources import dates
from support.workspace import Workspace

VOID = {"meta", "link", "img"}
HOSTILE = '<script>document.title="ran"</script><img src=x> $\\frac{a$ {{ 7*7 }} 温度 &amp;'


class Node(ElementTree.Element):
    @property
    def words(self) -> str:
        return " ".join("".join(self.itertext()).split())

    def all(self, tag="*", kind=None, **attrs) -> list:
        return [
            each
            for each in self.iter(tag)
            if kind is None or kind in each.get("class", "").split()
            if all(each.get(k.replace("_", "-")) == x for k, x in attrs.items())
        ]

    def one(self, *args, **attrs) -> "Node":
        [found] = self.all(*args, **attrs)
        return found

    def rows(self) -> list[list[str]]:
        """Of a table, without its heading."""
        return [[cell.words for cell in row] for row in self.all("tr")[1:]]

    def pixels(self) -> np.ndarray:
        content = base64.b64decode(self.one("img").get("src").partition(",")[2])
        return np.rint(matplotlib.image.imread(io.BytesIO(content)) * 255).astype(int)

    def ticks(self, kind) -> dict[str, float]:
        """Labels, and their places in per cent."""
        spans = self.all("span", "up") if kind == "up" else list(self.all("div", "across")[-1])
        return {x.words: float(re.search(r"-?[\d.]+", x.get("style"))[0]) for x in spans}

    def heights(self, count: int) -> list[float]:
        """Of a path of bars, from 0 to 1, in the middle of each of `count` equal parts."""
        start = float(re.match(r"M([\d.]+)", self.get("d"))[1])
        bars = [(float(y), float(x)) for y, x in re.findall(r"V(\d+)H([\d.]+)", self.get("d"))]
        middles = (np.arange(count) + 0.5) * 1000 / count
        found = (next((y for y, x in bars if start <= at < x), 1000) for at in middles)
        return [round(1 - y / 1000, 2) for y in found]


class Parser(html.parser.HTMLParser):
    def __init__(self):
        super().__init__()
        self.builder, self.open = ElementTree.TreeBuilder(Node), []

    def handle_starttag(self, tag, attrs):
        if tag in ("td", "th") and self.open[-1] in ("td", "th"):
            self.handle_endtag(self.open[-1])
        self.builder.start(tag, dict(attrs))
        self.open.append(tag)
        if tag in VOID:
            self.handle_endtag(tag)

    def handle_endtag(self, tag):
        if tag == "tr" and self.open[-1] in ("td", "th"):
            self.handle_endtag(self.open[-1])
        assert self.open.pop() == tag
        self.builder.end(tag)

    def handle_data(self, data):
        if self.open:
            self.builder.data(data)


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    """Writes the report of a dataset's folder, and gives its root element."""

    def report(dataset, version=None) -> Node:
        path = tmp_path_factory.mktemp("report") / "report.html"
        write_report(str(dataset), str(path), version)
        parser = Parser()
        parser.feed(path.read_text("utf-8"))
        page = parser.builder.close()
        page.path = path
        return page

    return report


@pytest.fixture(scope="session")
def hostile_text() -> str:
    return HOSTILE


@pytest.fixture(scope="session")
def untidy(tmp_path_factory, report) -> Node:
    """The report of odd values, with markup wherever a source can have text."""
    workspace = Workspace(tmp_path_factory.mktemp("<b>"))
    counts = np.arange(2 * 10 * 6).reshape(2, 10, 2, 3)
    dims, attrs = ("member", "time", "y<i>", "x$"), {"units": HOSTILE, "long_name": HOSTILE}
    values = {
        "<u>温度$": counts.astype("float32"),
        "flag": counts % 2 == 0,
        "count": counts.astype("int16") % 3,
        "wave": (3 + 4j) * np.ones(counts.shape, "complex64"),
        "void": np.full(counts.shape, np.nan),
        "spike": np.where(counts % 6 == 0, np.inf, 1.0 + counts % 2),
        "huge": np.where(counts % 2, 1e308, -1e308),
        "stamp": counts + 2**62,
    }
    source = xr.Dataset(
        {name: (dims, each, attrs) for name, each in values.items()},
        {"time": dates([0, 6, 12, 18, 24, 48, 54, 60, 66, 72]), "member": [HOSTILE, "b" * 300]},
        {"title": HOSTILE, HOSTILE: "from https://ann:hunter2@example.org/a?sig=s3cret&x=1"},
    )
    source["<script>"] = ("time", ["text"] * 10)  # which gives a warning
    workspace.build(source, source={"series_dims": ["member"]}, statistics={"per": ["member"]})
    return report(workspace.output)
