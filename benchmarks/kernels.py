"""Each tuned kernel's time on one core, over that of the BLAS or LAPACK calls it cannot avoid."""

import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg

import posterity as po
from benchmarks.markdown import table
from benchmarks.workloads import gp, linear, linear_large, logistic, mixture, own_poisson, softmax
from posterity.fitting.arguments import pose
from posterity.inference.optimise.modes import find_modes
from posterity.numerics import threads
from posterity.numerics.lapack import cholesky_in_place, invert_in_place
from posterity.numerics.statistics import Statistics

POINTS = 250
RNG = np.random.default_rng(0)


def seconds(call: Callable[[], object]) -> float:
    call()
    return min(timeit.repeat(call, number=1, repeat=7))


def per_point(model: object, data: object, method: str, count: int = POINTS) -> float:
    density = pose(model, data)[0].density
    points = find_modes(density, RNG)[0].laplace.place(RNG.normal(size=(count, density.size)))
    return seconds(partial(getattr(density, method), points)) / count


def there_and_back(rows: int, width: int, outputs: int = 1) -> float:
    """Xw, then Xᵀr, in whichever memory order is faster."""
    x, w = RNG.normal(size=(rows, width)), RNG.normal(size=(outputs, width)).squeeze()
    loops = (lambda a=a: [w @ a.T @ a for _ in range(POINTS)] for a in (x, np.asfortranarray(x)))
    return min(map(seconds, loops)) / POINTS


def one_product(rows: int, width: int) -> float:
    x, w = RNG.normal(size=(rows, width)), RNG.normal(size=(width, POINTS))
    return seconds(partial(np.matmul, x, w, out=np.empty((rows, POINTS)))) / POINTS


def factor_and_invert(rows: int) -> float:
    def both(matrix: np.ndarray) -> None:
        cholesky_in_place(matrix)
        invert_in_place(matrix)

    return seconds(lambda: [both(np.eye(rows) + 0.5) for _ in range(20)]) / 20


def main() -> None:
    def gradient(workload: object, *size: int) -> float:
        data = workload.generate(*size)
        return per_point(workload.posterity_model(data), data, "values_and_gradients")

    labels, counts = logistic.generate(), own_poisson.generate()
    poisson = po.models.PoissonRegression("y ~ 0 + .")
    tall = np.asfortranarray(linear_large.generate(200_000))
    products, factors = "two products", "potrf, potri"
    cases = [
        (
            "sufficient statistics, 200,000 × 21",
            "geqrf",
            seconds(lambda: Statistics.of(tall)),
            seconds(lambda: linalg.qr(tall, mode="raw", check_finite=False)),
        ),
        ("linear gradient, 25 columns", products, gradient(linear), there_and_back(28, 26)),
        ("logistic gradient", products, gradient(logistic), there_and_back(10_000, 21)),
        (
            "logistic importance weight",
            "gemm",
            per_point(logistic.posterity_model(labels), labels, "values", 4000),
            one_product(10_000, 21),
        ),
        ("softmax gradient", products, gradient(softmax), there_and_back(5000, 11, 5)),
        (
            "Poisson gradient, 1,000 × 6",
            products,
            per_point(poisson, counts, "values_and_gradients"),
            there_and_back(1000, 6),
        ),
        ("mixture gradient", products, gradient(mixture), there_and_back(2000, 3, 6)),
        ("GP gradient, 60 rows", factors, gradient(gp, 60), factor_and_invert(60)),
        ("GP gradient, 200 rows", factors, gradient(gp), factor_and_invert(200)),
    ]
    rows = [
        {
            "kernel": name,
            "µs": f"{own * 1e6:,.1f}",
            "floor": calls,
            "floor, µs": f"{floor * 1e6:,.1f}",
            "ratio": f"{own / floor:.1f}",
        }
        for name, calls, own, floor in cases
    ]
    print(table(rows))


if __name__ == "__main__":
    threads.cores = lambda: 1
    with threads.single_threaded_blas(), np.errstate(all="ignore"):
        main()
