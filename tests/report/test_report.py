import base64
import math
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from eddyform.report import chart
from eddyform.report.headlines import label_of
from tests.conftest import lacking
from tests.support.lab import callbacks, cb, faulty, put, updates, wait_for

EVALUATED = callbacks(
    cb("offline_loss", "E1", dataset_key="test"),
    cb("offline_correlation_time", "E1", dataset_key="roll"),
    cb("offline_rollout_mesh_gif", "E1", dataset_key="roll", max_samples=1),
)


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.rows, self.text = [], [], ""
        self._in_cell = False
        self.feed(file.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data


def test_every_run_writes_a_page_that_needs_nothing_else(lab):
    run = lab.train(EVALUATED)
    page, summary = Page(run.root / "report.html"), run.summary
    for key, baseline in (
        ("loss/test/total", "baseline/test/persistence"),
        ("loss/roll/rollout", "baseline/roll/persistence"),
    ):
        assert [label_of(key), f"{summary[key]:.4g}", f"{summary[baseline]:.4g}"] in page.rows
    assert ["backward", f"{summary['profiler/backward']:.2f} s", ""] in page.rows
    assert "roll: normalised MSE" in page.text
    (address,) = (value for _, attrs in page.tags for name, value in attrs.items() if name in ("src", "href"))
    assert (
        base64.b64decode(address.removeprefix("data:image/gif;base64,"))
        == next(run.root.glob("rollout/*U10*")).read_bytes()
    )


def test_two_runs_are_compared_and_text_stays_text(lab):
    hostile = '<script>alert("x")</script> & {{ 7 * 7 }} </svg>'
    logged = callbacks(cb("tests.support.kinds.Series", "E1", key=hostile, values=["1"] * 10))
    a, b = (
        lab.train(logged, "--name", hostile, put("notes", hostile), id="<b>"),
        lab.train(logged, "model.optim.lr=0.02"),
    )
    assert lab.main("report", a.root, b.root) == (0, "report.html\n")
    page = Page(lab.folder / "report.html")
    assert ["model.optim.lr", "0.01", "0.02"] in page.rows and not any(
        row[0] == "trainer.max_epochs" for row in page.rows
    )
    assert ["notes", hostile, ""] in page.rows and not {"script", "b"} & {tag for tag, _ in page.tags}


@pytest.mark.slow
def test_live_crashed_and_empty_runs(lab):
    child = lab.start("live", *updates(5000), callbacks(cb("tests.support.kinds.Pause", seconds=0.05)))
    crashed = lab.train(*faulty("crash", [8]), status=1)
    loss = crashed.curve("loss/online/total/E1")[5]
    with (crashed.root / "metrics.jsonl").open("a") as file:
        file.write('{"update": 9, "loss/onl')
    empty = lab.train(*faulty("crash", [1]), "trainer.add_default_callbacks=false", status=1)
    wait_for((lab.run("live").root / "marks/update7").exists)
    assert lab.main("report", lab.run("live").root, crashed.root, empty.root, "-o", "p.html")[0] == 0
    assert child.poll() is None
    rows = Page(lab.folder / "p.html").rows
    assert [row[2] for row in rows[1:4]] == ["running, or killed", "failed", "failed"]
    (losses,) = (row for row in rows if row[0] == "training loss")
    assert losses[1] and (losses[3], losses[5]) == (f"{loss:.4g}", "")
    status, output = lab.main("report", "outputs")
    assert status == 1 and "Did you mean outputs/s/live?" in output


def test_a_chart_keeps_spikes_and_counts_what_it_cannot_draw():
    values = dict.fromkeys(range(10_000), 1.0) | {4321: 1000.0, 17: math.nan, 18: math.inf}
    laid_out = chart.Chart("loss", "update", [chart.Series("a", values, 0)])
    ((_, points),), ticks = laid_out.lines, {text: y for y, text in laid_out.y_ticks}
    assert laid_out.left_out == 2 and len(points) <= 402 and list(ticks) == ["1", "10", "100", "1000"]
    top = min(points, key=lambda point: point[1])
    assert top == (pytest.approx(chart.LEFT + 0.4321 * (chart.RIGHT - chart.LEFT), abs=0.1), ticks["1000"])


@pytest.mark.slow
def test_a_browser_draws_the_curves_and_the_animation(lab):
    browser = shutil.which("chromium") or lacking("chromium")
    quiet = [
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    command = [browser, "--headless", "--disable-gpu", *quiet, f"--user-data-dir={lab.folder / 'profile'}"]
    command += ["--no-sandbox"] * (os.geteuid() == 0) + [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--enable-logging=stderr",
    ]
    page = (lab.train(EVALUATED).root / "report.html").as_uri()
    result = subprocess.run(
        [*command, "--window-size=1300,1500", "--screenshot=shot.png", page],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert not re.search("CONSOLE", result.stderr)
    pixels = np.asarray(Image.open(lab.folder / "shot.png").convert("RGB")).reshape(-1, 3).astype(int)
    for colour in ((0x2F, 0x7E, 0xD8), (0x21, 0x91, 0x8C)):  # the first curve, and the middle of viridis
        assert (np.abs(pixels - colour).max(axis=1) < 20).sum() > 300
