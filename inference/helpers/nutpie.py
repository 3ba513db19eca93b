"""Run nutpie's NUTS on a Density, one sampler for each chain."""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.densities.density import Compiled, Density
from posterity.densities.frames import DenseFrame
from posterity.numerics.arrays import Array
from posterity.numerics.threads import cores
from posterity.system.progress import Progress

_POLL_SECONDS = 0.1
_STATS = {
    "diverging": "diverging",
    "lp": "logp",
    "energy": "energy",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "tree_depth": "depth",
}


@dataclass(frozen=True, eq=False)
class Chain:
    """One chain's coordinates, and its first point in them."""

    frame: DenseFrame
    start: Array
    seed: int


def sample(
    density: Density, chains: Sequence[Chain], draws: int, tune: int, target_accept: float
) -> tuple[Array, dict[str, Array]]:
    """The chains' points end to end, and the sampler's statistics for each."""
    import nutpie

    finished = [0] * len(chains)
    running: deque[Any] = deque()
    traces: list[Any] = []
    compiled, stopped = [density.compiled(chain.frame) for chain in chains], threading.Event()

    def launch(position: int) -> Any:
        def report(states: Any) -> None:
            finished[position] = states[0].finished_draws

        return nutpie.sample(
            _model(density, chains[position], compiled[position], stopped),
            draws=draws,
            tune=tune,
            chains=1,
            cores=1,
            seed=chains[position].seed,
            target_accept=target_accept,
            blocking=False,
            progress_bar=False,
            progress_callback=report,
            return_raw_trace=True,
        )

    # Chains that spend their time in Python would only fight over its lock.
    width = cores() if density.worth_threads or compiled[0] else 1
    try:
        with Progress("Sampling", len(chains) * (draws + tune)) as progress:
            while len(traces) < len(chains):
                while len(running) < min(width, len(chains) - len(traces)):
                    running.append(launch(len(traces) + len(running)))
                try:
                    traces.append(running[0].wait(timeout=_POLL_SECONDS))
                    running.popleft()
                except TimeoutError:
                    progress.update(sum(finished))
    except BaseException:
        # nutpie would finish its trajectory, of up to 1,023 evaluations. A divergence ends it.
        stopped.set()
        for each in filter(None, compiled):
            each.stop()
        for sampler in running:
            with suppress(RuntimeError):  # a chain that was still starting now finds no start
                sampler.cancel()
        raise
    points, stats = zip(*(_read(trace, tune) for trace in traces), strict=True)
    placed = [chain.frame.place(z) for chain, z in zip(chains, points, strict=True)]
    return np.vstack(placed), {name: np.concatenate([s[name] for s in stats]) for name in _STATS}


def _read(trace: Any, tune: int) -> tuple[Array, dict[str, Array]]:
    import pyarrow

    ((draws,), (stats,)) = trace.get_arrow_trace()
    z = pyarrow.array(draws.column("z")).flatten().to_numpy().reshape(draws.num_rows, -1)
    columns = {ours: pyarrow.array(stats.column(theirs)) for ours, theirs in _STATS.items()}
    return z[tune:], {n: c.to_numpy(zero_copy_only=False)[tune:] for n, c in columns.items()}


def _model(
    density: Density, chain: Chain, compiled: Compiled | None, stopped: threading.Event
) -> Any:
    from nutpie.compile_pymc import CompiledPyMCModel
    from nutpie.compiled_pyfunc import from_pyfunc

    size, frame = density.size, chain.frame
    attempts = iter(range(10_000))

    def start(seed: int) -> Array:
        # nutpie asks again when a start is not finite. Each answer is nearer the origin.
        return np.asarray(chain.start * 0.5 ** next(attempts))

    if compiled is not None:
        # nutpie takes C functions only through the private class that it uses for PyMC models.
        return CompiledPyMCModel(
            dims={},
            compiled_logp_func=compiled.log_density,
            compiled_expand_func=compiled.copy_point,
            initial_point_func=start,
            shared_data={},
            shared_var_keys={},
            user_data=compiled.header,
            n_expanded=size,
            shape_info=(["z"], None, [(size,)]),
            logp_func=compiled,  # keeps the memory behind the header alive
            expand_func=None,
            _n_dim=size,
            _shapes={"z": (size,)},
            _coords={},
        )

    def log_density(z: Array) -> tuple[float, Array]:
        if stopped.is_set():
            return -np.inf, np.zeros(size)
        with np.errstate(all="ignore"):  # this runs in nutpie's thread
            value, gradient = density.value_and_gradient(frame.place(z))
            return value, gradient @ frame.axes

    return from_pyfunc(
        size,
        lambda: log_density,
        lambda *_: lambda z: {"z": np.array(z)},
        [np.dtype("float64")],
        [(size,)],
        ["z"],
        make_initial_point_fn=start,
    )
