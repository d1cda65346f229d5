"""Delimited text as people and programs write it: the clean file's values, or the cause."""

import contextlib
import gzip

import numpy as np
import pytest

import shardmill
from shardmill.sources.files import Files
from shardmill.sources.formats.base import Candidate
from shardmill.sources.formats.tables import TABLE_FORMATS, text
from shardmill.sources.opening.catalogs import open_catalog
from support.errors import refused, warnings_with

CLEAN = "time,site,q\n2020-03-13,a,1.5\n2020-03-14,a,-2\n2020-03-13,b,1200\n2020-03-14,b,0.25\n"
BODY = CLEAN.partition("\n")[2]
SEMICOLONS = CLEAN.replace(",", ";")
BY_SITE = {"series_dims": ["site"]}


@pytest.fixture
def read(workspace):
    def member(content, name="rows.csv", **source):
        path = workspace.root / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        catalog = open_catalog(shardmill.load_config(workspace.config(path, source=source)))[1]
        with contextlib.closing(catalog.files):
            return catalog.first

    return member


def times_of(member):
    return member.timeline.axis.values.astype("M8[s]").astype("M8[m]").astype(str).tolist()


SAME = {
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "runs of spaces and tabs": CLEAN.replace(",", "  \t ").replace("\n", " \n  "),
    "spaces and quotes": CLEAN.replace(",a,", ',"a ",').replace(",", " "),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("0.25", '"0,25"'),
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "spaces before quotes": CLEAN.replace(",a,", ',"a",').replace(",", ", "),
    "a title": "Flow, 2020\n\n" + CLEAN,
    "a title from a spreadsheet": "2020 export,,\n,,\n" + CLEAN + ",,\n,,\n",
    "a line for Excel": "sep=;\n" + SEMICOLONS,
    "comments": "# made, by, hand\n" + CLEAN + "# the end\n",
    "a header as a comment": "# " + CLEAN.replace(",", " "),
    "empty rows": CLEAN.replace("\n", "\n\n  \n"),
    "separators at the ends": CLEAN.replace("\n", ",\n"),
    "separators after the rows": "time,site,q\n" + BODY.replace("\n", ",\n"),
    "a row without a time": CLEAN + ",total,1199.75\n",
    "no last line end": CLEAN.strip(),
    "CRLF and a BOM": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode("utf-8-sig"), mtime=0),
}


@pytest.mark.parametrize("name", SAME)
def test_it_gives_the_clean_files_values(read, name):
    member = read(SAME[name], "rows", **BY_SITE)
    assert list(member.variables) == ["q"]
    assert member.dataset.q.values.tolist() == [[1.5, -2], [1200, 0.25]]
    assert member.dataset.site.values.tolist() == ["a", "b"]
    assert times_of(member) == ["2020-03-13T00:00", "2020-03-14T00:00"]


@pytest.mark.parametrize(
    ("content", "table"),
    [
        (BODY, {"columns": ["time", "site", "q"]}),
        ("a,b,c\nUTC,-,m3/s\n" + BODY, {"columns": ["time", "site", "q"], "skip": 2}),
        ("made,by,hand\n" + CLEAN, {"skip": 1}),
        (CLEAN.replace(",", ":"), {"separator": ":"}),
        (CLEAN.replace(",", "\t"), {"separator": r"\t"}),
        (CLEAN.replace("1200", '"1,200.0"'), {"decimal": "."}),
        (SEMICOLONS.replace(".", ",").replace("1200", "1.200"), {"decimal": ","}),
    ],
)
def test_keys_settle_what_is_ambiguous(read, content, table):
    member = read(content, table=table, **BY_SITE)
    assert member.dataset.q.values.tolist() == [[1.5, -2], [1200, 0.25]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.replace("1200", "about 3"), ("line 4, column `q`", "'about 3'", "missing_values")),
        ("T\n\n" + CLEAN.replace("\n", "\n\n").replace("-2", "#DIV/0!"), ("line 7, column `q`",)),
        (CLEAN.replace(",a,", ',"a\nb",').replace("1200", "x"), ("line 6, column `q`",)),
        (CLEAN.replace("1200", '"1,200.0"'), ("line 4", "table.decimal")),
        (CLEAN.replace("1200", '"1,200"'), ("line 4", "table.decimal")),
        (SEMICOLONS.replace(".", "").replace("1200", "1,200"), ("line 4", "table.decimal")),
        (SEMICOLONS.replace(".", ",").replace("1200", "1.200"), ("line 2", "table.decimal")),
        (CLEAN.replace(",1200", ""), ("line 4: has 2 fields", "3 columns")),
        (CLEAN.replace(",b,1200", ",1200").replace(",", " "), ("line 4: has 2 fields",)),
        (CLEAN.replace("1200", '"1200'), ("line 4", "quote")),
        (CLEAN.replace(",b,1200", ",,1200"), ("line 4, column `site`", "empty")),
        (CLEAN + "Total,a,5\n", ("line 6, column `time`", "'Total'")),
        (CLEAN.replace("03-14", "02-30"), ("line 3, column `time`", "no date")),
        (CLEAN.replace("14,", "14 00:00Z,"), ("line 3", "time zone")),
        (BODY, ("no header", "table.columns")),
        ("time,site,q\nUTC,-,m3/s\n" + BODY, ("line 1 or line 2", "table.skip")),
        (CLEAN.replace("q", "site"), ("two columns `site`",)),
        (CLEAN.replace("site", "Site"), ("source.series_dims", "Did you mean 'Site'")),
        ("site,q\na,1\nb,2\n", ("source.sample_dim", "table.time")),
        ("site,from,to\na,2020-01-01,2020-01-02\n", ("`from` or `to`",)),
        ("time,site,q\n", ("has no rows",)),
        ("", ("is empty",)),
        (CLEAN.replace(",a,", ",Zürich,").encode("cp1252"), ("UTF-8",)),
    ],
)
def test_bad_input_is_named(read, content, words):
    with refused("rows.csv", *words):
        read(content, **BY_SITE)


def test_lines_are_counted_and_quotes_are_kept_across_blocks(read, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK", 50)
    content = "time,note,q\n" + "".join(f'{n},"a\n""b"",\nc",{n}\n\n' for n in range(200))
    assert read(content).dataset.q.values.tolist() == list(range(200))
    with refused("line 802, column `q`"):
        read(content + "200,a,x\n")


def test_numbers_that_begin_with_text_are_numbers(read, workspace):
    (workspace.root / "a.csv").write_text("time,q,r\n0,M,1\n1,M,1\n")
    (workspace.root / "b.csv").write_text("time,q,r\n2,5,1\n3,6,1\n")
    with refused("a.csv, line 2, column `q`", "'M'"):
        workspace.plan(workspace.root / "*.csv")


def test_what_counts_as_missing(read):
    cells = ["1", "", "NA", "n/a", "NaN", "null", "#N/A", "-", " M ", "-999.0", "2e1"]
    content = "time,q\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells))
    for missing in (["M", -999], {"flow": ["M", -999]}):
        member = read(content, missing_values=missing, rename={"q": "flow"})
        np.testing.assert_array_equal(member.dataset.flow, [1, *[np.nan] * 9, 20])
    assert not len(member.absent)


def test_only_the_chosen_columns_are_read(read):
    member = read("time,q,r,on\n0,1,2,True\n1,3,x,False\n", variables=["on", "q"])
    assert {x: y.values.tolist() for x, y in member.variables.items()} == {
        "on": [1, 0],
        "q": [1, 3],
    }


@pytest.mark.parametrize(
    ("ids", "labels"),
    [
        (["010", "9", "09"], ["09", "9", "010"]),
        (["NA", "nan", "null"], ["NA", "nan", "null"]),
        (["1e5", "1.10", "1.1"], ["1.1", "1.10", "1e5"]),
        (["10", "-2", "9"], [-2, 9, 10]),
        (["0.5", "-2", "10"], [-2, 0.5, 10]),
        (["12345678901234567890", "12345678901234567891"], None),
    ],
)
def test_ids_are_numbers_only_where_that_loses_nothing(read, ids, labels):
    content = "time,site,q\n" + "".join(f"0,{x},{n}\n1,{x},0\n" for n, x in enumerate(ids))
    dataset = read(content, **BY_SITE).dataset
    assert dataset.site.values.tolist() == (labels := labels or ids)
    assert [ids[int(n)] for n in dataset.q.values[:, 0]] == list(map(str, labels))


def test_what_may_be_a_slip_gets_a_warning(read):
    notes = read("time,site,q\n43898,Nord,1\n43899,NORD.,2\n", **BY_SITE).notes
    assert warnings_with(notes, "`time`", "spreadsheet")
    assert warnings_with(notes, "'NORD.' and 'Nord'")
    assert not read(CLEAN, **BY_SITE).notes.warnings


def test_columns_may_have_any_name(read):
    member = read(',101,"a ""b""; c",0\n2020-01-01,1,2,3\n2020-01-02,4,5,6\n')
    found = {name: each.values.tolist() for name, each in member.variables.items()}
    assert found == {"101": [1, 4], 'a "b"; c': [2, 5], "0": [3, 6]}


DAYS, HOURS = ("2020-04-12T00:00", "2020-04-13T00:00"), ("2020-04-12T23:00", "2020-04-13T00:00")


@pytest.mark.parametrize(
    ("first", "second", "table", "expected"),
    [
        ("12/04/2020", "13/04/2020", {}, DAYS),
        ("4/12/2020", "4/13/2020", {}, DAYS),
        ("12.04.2020 23:00", "13.04.2020 0:00", {}, HOURS),
        ("2020/04/12", "2020/4/13", {}, DAYS),
        ("20200412", "20200413", {}, DAYS),
        ("12 April 2020 23:00", "13-APR-2020 00:00", {}, HOURS),
        ("2020-04-12 23:00", "2020-04-12 24:00", {}, HOURS),
        ("2020-04-13T00:00+01:00", "2020-04-13T02:00:00+0200", {}, HOURS),
        ("2020-04-12 23:00:00 UTC", "2020-04-13T00:00Z", {}, HOURS),
        ("2020-04", "2020-05", {}, ("2020-04-01T00:00", "2020-05-01T00:00")),
        ("01/01/2020", "01/01/2021", {}, ("2020-01-01T00:00", "2021-01-01T00:00")),
        ("12 Apr 20 11 PM", "13 Apr 20 12 AM", {"date_format": "%d %b %y %I %p"}, HOURS),
        ("12/04/2020;23:00", "13/04/2020;00:00", {"time": ["a", "b"]}, HOURS),
        ("20200412;23", "20200412;24", {"time": ["a", "b"]}, HOURS),
        ("2020;4;12;23;0", "2020;04;13;0;0", {"time": list("abcde")}, HOURS),
        ("2020;103", "2020;104", {"time": ["a", "b"], "date_format": "%Y %j"}, DAYS),
    ],
)
def test_dates(read, first, second, table, expected):
    header = ";".join(table.get("time", ["Date"]))
    member = read(f"{header};q\n{second};2\n{first};1\n", table=table)
    assert (times_of(member), member.dataset.q.values.tolist()) == (list(expected), [1, 2])


def test_any_file_may_settle_the_order_of_day_and_month(read, workspace):
    with refused("a.csv, line 2", "'03/04/2020'", "table.date_format"):
        read(content := "date,q\n03/04/2020,1\n04/04/2020,2\n", "a.csv")
    assert times_of(read(content, table={"date_format": "%m/%d/%Y"}))[0] == "2020-03-04T00:00"
    with refused("line 2", "%Y%m", "table.date_format"):
        read(content, table={"date_format": "%Y%m"})
    config = shardmill.load_config(workspace.config(workspace.root / "[ab].csv"))
    (workspace.root / "b.csv").write_text("date,q\n13/04/2020,3\n")
    assert times_of(open_catalog(config)[1].first)[0] == "2020-04-03T00:00"
    (workspace.root / "b.csv").write_text("date,q\n13/04/2020,3\n04/14/2020,4\n")
    with refused("b.csv, line", "table.date_format"):
        open_catalog(config)


@pytest.mark.parametrize(
    "head",
    [
        b'{\n "version": 1,\n "refs": {}}',
        b"<!DOCTYPE html>\n<h1>404 Not Found</h1>\n",
        b'[\n {"a": 1,\n "b": 2}]',
        b"Error 404\nNot found, code 404\n",
        b"source:\n  path: a1\nwindow: {size: 3}\n",
        b"no table at all",
        b"CDF\x01\x00\x00\x00\x00\n1,2\n",
        gzip.compress(b"\x10\x00\x00\x00\x00\x00\x00\x00\n1,2\n", mtime=0),
    ],
    ids=["JSON", "HTML", "JSON rows", "message", "YAML", "prose", "NetCDF", "gzipped records"],
)
def test_other_files_are_left_to_other_formats(head):
    file = Candidate("a", None, "a", None, head=head)
    assert [kind.open_if_own(file) for kind in TABLE_FORMATS] == [None, None]


@pytest.mark.parametrize(
    "row",
    [b"2020-01-01,1", b" 1  2", b"a;1", b'"a","1"', b"a 2020 1", b"Jan 2020,-1", b"a, 2020-01, 1"],
)
def test_a_table_may_have_any_name(row):
    file = Candidate("a", None, "a", None, head=b"header\n" + row)
    assert TABLE_FORMATS[-1].open_if_own(file)


def test_a_folder_of_references_is_no_table(tmp_path):
    for name in (".zmetadata", "refs.0.parq"):
        (tmp_path / name).touch()
    assert [kind.files_in(Files(None), str(tmp_path)) for kind in TABLE_FORMATS] == [[], []]
