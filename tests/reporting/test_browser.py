"""The report in headless Chromium, opened from disk with no network."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import posterity as po

pytestmark = pytest.mark.slow

ODD = "<script>document.title='ran'</script> $x$"
LONG = "a_very_long_column_name_" * 5
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--allow-file-access-from-files",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
# A headless window cannot be as narrow as a phone, but a frame can.
FRAME = """<!DOCTYPE html><meta charset="utf-8"><pre id="found"></pre>
<iframe src="fit.html" style="border:0;width:WIDTHpx;height:640px" onload="
  const page = this.contentDocument, all = name => [...page.querySelectorAll(name)];
  document.getElementById('found').textContent = JSON.stringify({
    title: page.title,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    verdict: page.querySelector('.verdict').getBoundingClientRect().bottom,
    pictures: all('img').map(img => [img.naturalWidth, img.width]),
    names: all('#estimates tbody th').map(cell => cell.innerText),
    firstNumber: page.querySelector('#estimates td').getBoundingClientRect().right,
    scripts: all('script').length,
    fetched: this.contentWindow.performance.getEntriesByType('resource').length,
  })"></iframe>"""


@pytest.fixture(scope="module")
def browser():
    names = os.environ.get("CHROME"), "chromium", "chromium-browser", "google-chrome"
    if not (found := next(filter(None, (shutil.which(name) for name in names if name)), None)):
        pytest.skip("needs Chromium on PATH, or its path in CHROME")
    return found


@pytest.fixture(scope="module")
def written(browser, tmp_path_factory):
    a, b, noise = np.random.default_rng(0).standard_normal((3, 80))
    table = pd.DataFrame({ODD: a, LONG: b, "y": a + noise})
    fit = po.fit(po.models.LinearRegression(f"y ~ `{ODD}` + {LONG}"), table, seed=1)
    return fit, po.report(fit, tmp_path_factory.mktemp("report") / "fit.html")


@pytest.mark.parametrize("width", [360, 1280])
def test_the_report_fits_the_screen_and_needs_nothing_else(browser, written, width, tmp_path):
    fit, path = written
    frame = path.with_name(f"frame_{width}.html")
    frame.write_text(FRAME.replace("WIDTH", str(width)))
    command = [browser, *FLAGS, f"--user-data-dir={tmp_path}", "--dump-dom", frame.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    found = json.loads(html.unescape(re.search('<pre id="found">(.*?)</pre>', dom)[1]))
    assert found["title"].startswith("Linear regression: y ~ `<script>")
    assert found["names"] == list(fit.summary().index)
    assert (found["overflow"], found["scripts"], found["fetched"]) == (0, 0, 0)
    assert found["verdict"] < 640
    assert found["firstNumber"] < width
    assert len(found["pictures"]) == 4  # curve, estimates, predictive check, engines
    assert all(natural > 0 and 300 < shown < width for natural, shown in found["pictures"])
