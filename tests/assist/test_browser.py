"""The page in headless Chromium, at the widths of a desktop and a phone."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

# The report allows no script, so this page measures it from outside.
MEASURING = """<!DOCTYPE html>
<iframe src="report.html" width="1280" height="800"></iframe>
<iframe src="report.html" width="360" height="800"></iframe>
<pre></pre>
<script>
onload = () => document.querySelector("pre").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => {
    const all = selector => [...page.querySelectorAll(selector)];
    const box = each => each.getBoundingClientRect();
    const width = page.documentElement.clientWidth;
    return {
      title: page.title,
      text: page.body.innerText,
      overflow: page.documentElement.scrollWidth - width,
      images: all("img").map(each => each.naturalWidth > 0 && box(each).width > 150),
      bands: all(".band path:last-child").map(each => box(each).width / width),
      columns: new Set([...all(".plots")[0].children].map(each => box(each).left)).size,
      collisions: all(".across span + span").flatMap(each => {
        const before = [...each.parentNode.children].filter(x => box(x).width);
        const last = before[before.indexOf(each) - 1];
        return last && box(last).right > box(each).left ? [each.textContent] : [];
      }),
      labels: all(".bands .across span").filter(each => box(each).width).length,
      links: all("[src], [href]").map(x => x.getAttribute("src") ?? x.getAttribute("href")),
      anchors: all("[id]").map(each => "#" + each.id),
    };
  }));
</script>
"""
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)


@pytest.fixture(scope="module")
def views(untidy, tmp_path_factory):
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        is_ci = os.environ.get("CI", "").lower() == "true"
        (pytest.fail if is_ci else pytest.skip)("Chromium is not on PATH")
    (measuring := untidy.path.with_name("measuring.html")).write_text(MEASURING)
    command = [chromium, *FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += [f"--user-data-dir={tmp_path_factory.mktemp('profile')}", measuring.as_uri()]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # where it would not start otherwise
        command.insert(1, "--no-sandbox")
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
    found = re.search(r"<pre>(.+)</pre>", done.stdout, re.DOTALL)
    assert found, done.stderr
    return json.loads(html.unescape(found[1]))


def test_every_picture_is_drawn(views, untidy):
    for view in views:
        assert view["images"] == [True] * len(untidy.all("img")) != []
        assert [width > 0.8 for width in view["bands"]] == [True, True]


def test_the_page_fits_a_desktop_and_a_phone(views):
    assert [(view["overflow"], view["columns"]) for view in views] == [(0, 3), (0, 1)]


def test_no_labels_collide_and_a_wide_plot_keeps_them_all(views):
    assert [(view["collisions"], view["labels"]) for view in views] == [([], 4), ([], 3)]


def test_it_refers_to_nothing_outside_itself(views):
    links = {link for link in views[0]["links"] if not link.startswith("data:")}
    assert "#timeline" in links
    assert links <= set(views[0]["anchors"])


def test_markup_in_the_data_is_shown_and_not_run(views, hostile_text):
    assert views[0]["title"] == "out: shardmill report"
    assert hostile_text in views[0]["text"]
