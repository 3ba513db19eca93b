"""What `fit.predict` costs beside the released commit, and how far it is from the full average."""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import released, timing
from benchmarks.markdown import table
from benchmarks.prediction_errors import errors

ROWS, SLOW_ROWS, CHECKED_ROWS, REPEATS = 4000, 1000, 100, 3
INPUTS = "a + b + c + d + e"
# The class, its arguments, and the rows that it is fitted to.
RELEASED = {
    "Poisson": ("PoissonRegression", [f"count ~ {INPUTS}"], 1000),
    "softmax, 4 classes": ("SoftmaxRegression", [f"kind ~ {INPUTS}"], 1000),
    "mixture, 3 components": ("GaussianMixture", [["u", "v"]], 2000),
    "Gaussian process, 200 rows": ("GaussianProcess", ["wave ~ time"], 200),
    "Gaussian process, 2 inputs": ("GaussianProcess", ["hills ~ a + b"], 200),
    "Gaussian process, 5 inputs": ("GaussianProcess", [f"hills ~ {INPUTS}"], 100),
}
LATER = {
    "negative binomial": ("Regression", [f"lumpy ~ {INPUTS}", "negative-binomial"], 1000),
    "Student-t": ("Regression", [f"wild ~ {INPUTS}", "student-t"], 1000),
    "gamma": ("Regression", [f"amount ~ {INPUTS}", "gamma"], 1000),
    "beta": ("Regression", [f"share ~ {INPUTS}", "beta"], 1000),
    "ordinal, 4 levels": ("Regression", [f"rating ~ {INPUTS}", "ordinal"], 1000),
    "multilevel": ("Regression", ["grouped ~ a + (1 | g)"], 1000),
}


def generate(rows: int, seed: int, width: float = 1) -> pd.DataFrame:
    """`width` stretches the inputs."""
    rng = np.random.default_rng(seed)
    x, hours = width * rng.normal(size=(rows, 5)), 5 + width * rng.uniform(-5, 5, rows)
    eta, noise, g = x @ np.linspace(0.5, -0.3, 5), rng.normal(size=rows), np.arange(rows) % 20
    chance, centres = 1 / (1 + np.exp(-eta)), np.array([[0, 0], [4, 0], [0, 4]])[g % 3]
    return pd.DataFrame(x, columns=list("abcde")).assign(
        time=hours,
        g=g,
        u=x[:, 0] + centres[:, 0],
        v=x[:, 1] + centres[:, 1],
        count=rng.poisson(np.exp(1 + eta)),
        kind=(x[:, :4] * [1, -1, 0.5, 0] + rng.gumbel(size=(rows, 4))).argmax(axis=1),
        wave=np.sin(2 * hours) + np.cos(hours / 2) + 0.3 * noise,
        hills=np.sin(2 * x[:, 0]) * np.cos(x[:, 1]) + 0.2 * noise,
        lumpy=rng.poisson(rng.gamma(3, np.exp(1 + eta) / 3)),
        wild=eta + rng.standard_t(4, rows),
        amount=rng.gamma(3, np.exp(eta) / 3),
        share=rng.beta(9 * chance, 9 - 9 * chance).clip(1e-6, 1 - 1e-6),
        rating=np.digitize(eta + rng.logistic(size=rows), [-1, 0, 1]),
        grouped=x[:, 0] + np.sin(g) + noise,
    )


def save(folder: str, *labels: str) -> None:
    """Later versions open the released one's files, so both predict from the same draws."""
    import posterity as po

    for label in labels:
        name, arguments, rows = (RELEASED | LATER)[label]
        options = {"components": 3} if name == "GaussianMixture" else {}
        model = getattr(po.models, name)(*arguments, **options)
        po.fit(model, generate(rows, 0), "importance", seed=1).save(Path(folder, f"{label}.nc"))


def measure(path: str, rows: str, check: str = "") -> None:
    """CPU seconds, over all threads: of a process's first call, and for each row of a long one."""
    import posterity as po

    fit, new = po.load(path), generate(int(rows), 1)

    def seconds(rows: pd.DataFrame) -> float:
        start = time.process_time()
        fit.predict(rows)
        return time.process_time() - start

    found, calls = {"first": seconds(new.head(10))}, [seconds(new)]
    while len(calls) < REPEATS and sum(calls) < 2:
        calls.append(seconds(new))
    found["each"] = min(calls) / len(new)
    if check:
        near_and_far = [generate(CHECKED_ROWS // 2, 2, width) for width in (1, 4)]
        found["error"] = errors(fit, pd.concat(near_and_far, ignore_index=True)).to_numpy().max()
    print(json.dumps(found))


def main() -> None:
    def run(source: Path, *arguments: object) -> Any:
        return json.loads(released.run(source, "benchmarks.prediction", *arguments) or "null")

    timing.write_bytecode()
    lines = []
    with released.unpacked() as old, tempfile.TemporaryDirectory() as folder:
        run(old, "save", folder, *RELEASED)
        run(released.ROOT, "save", folder, *LATER)
        for label in RELEASED | LATER:
            task = "measure", Path(folder, f"{label}.nc"), ROWS if label in RELEASED else SLOW_ROWS
            then = run(old, *task) if label in RELEASED else None
            lines.append(_line(label, run(released.ROOT, *task, "check"), then))
    print(table(lines))


def _line(label: str, now: dict[str, float], then: dict[str, float] | None) -> dict[str, str]:
    def milliseconds(found: dict[str, float] | None, name: str, spec: str) -> str:
        return format(1000 * found[name], spec) if found else "–"

    return {
        "model": label,
        "CPU ms a row": milliseconds(now, "each", ".3f"),
        f"at {released.COMMIT}": milliseconds(then, "each", ".3f"),
        "faster": f"{then['each'] / now['each']:.1f}×" if then else "–",
        "first call, 10 rows, CPU ms": milliseconds(now, "first", ".0f"),
        f"first call at {released.COMMIT}": milliseconds(then, "first", ".0f"),
        "worst error, in Monte Carlo errors": f"{now['error']:.2f}",
    }


if __name__ == "__main__":
    {"save": save, "measure": measure}[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
