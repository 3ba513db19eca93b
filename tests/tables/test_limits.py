"""Past a limit the refusal comes before the memory is spent."""

import subprocess
import sys

import pytest

SCRIPT = """
import resource
import numpy as np, pandas as pd, posterity as po
from posterity import models

rows = np.arange(300_000)
table = pd.DataFrame({"y": np.sin(rows), "x": np.cos(rows), "a": rows % 900, "b": rows % 701})
table["id"] = "row " + pd.Series(rows).astype(str)
line = models.LinearRegression
po.fit(line("y ~ x + C(a % 3)"), table)  # imports and thread pools come before the cap
with open("/proc/self/statm") as sizes:
    cap = int(sizes.read().split()[0]) * resource.getpagesize() + 500_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))

for model, options in [
    (line("y ~ id"), {}),
    (models.SoftmaxRegression("id ~ x"), {}),
    (line("y ~ C(a) * C(b)"), {}),
    (line("y ~ C(a) * x + C(b)"), {}),
    (line("y ~ poly(x, a, b, y, degree=30)"), {}),
    (line("y ~ " + "x + " * 20_000 + "x"), {}),
    (line("y ~ " + "I(" * 40 + "x" + ")" * 40), {}),
    (line("y ~ x"), {"draws": 10**9}),
    (models.GaussianProcess("y ~ x", exact=True), {}),
]:
    try:
        po.fit(model, table, **options)
    except po.InputError as error:
        print(error)
"""
CAUSES = [
    "id has 300,000 levels",
    "id has 300,000 levels",
    "more design columns than the limit",
    "500,000,000 cells",
    "the limit is 5,000",
    "the limit is 50,000",
    "deeper than the limit",
    "to 1,000,000",
    "up to 5,000 rows",
]


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_each_limit_refuses_within_half_a_gigabyte():
    refusals = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).splitlines()
    for refusal, cause in zip(refusals, CAUSES, strict=True):
        assert cause in refusal
