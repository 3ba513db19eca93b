"""Run nutpie's NUTS on a Density, one sampler for each chain."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.densities.density import STOPPED, Compiled, Density
from posterity.densities.preconditioners import Preconditioner
from posterity.inference.optimise.modes import NO_FINITE_START
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks, cores
from posterity.system.progress import Progress

_POLL_SECONDS, _GLANCE_SECONDS = 0.1, 0.001
# Exact steps are all accepted, so tuning would let them grow to half a turn, which only mirrors z.
_LONGEST_EXACT_STEP = 1.2
_VALUES_PER_BLOCK = 2**16
_STATS = {
    "diverging": "diverging",
    "lp": "logp",
    "energy": "energy",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "tree_depth": "depth",
    "reached_max_treedepth": "maxdepth_reached",
    "acceptance_rate": "mean_tree_accept",
}


@struct
class Chain:
    """One chain's coordinates, and its first point in them."""

    preconditioner: Preconditioner
    start: Array
    seed: int


def sample(
    density: Density,
    chains: Sequence[Chain],
    draws: int,
    tune: int,
    target_accept: float,
    near_standard: bool = False,
    longest_step: float = math.pi,
) -> tuple[Array, dict[str, Array]]:
    """The chains' points end to end, and the sampler's statistics for each."""
    import nutpie

    finished = [0] * len(chains)
    running: dict[int, Any] = {}  # samplers, by their chain's position
    points = np.empty((len(chains), draws, density.size))
    stats: dict[int, dict[str, Array]] = {}
    compiled = [density.compiled(chain.preconditioner) for chain in chains]
    errors: list[BaseException] = []  # from any thread. The first stops every chain

    def launch(position: int) -> Any:
        def report(states: Any) -> None:
            finished[position] = states[0].finished_draws

        return nutpie.sample(
            _model(density, chains[position], compiled[position], errors),
            draws=draws,
            tune=tune,
            chains=1,
            cores=1,
            seed=chains[position].seed,
            target_accept=target_accept,
            # It solves the motion under N(0, I) exactly, so its steps can be twice as long.
            exact_normal_trajectory=near_standard,
            max_step_size=_LONGEST_EXACT_STEP if near_standard else longest_step,
            blocking=False,
            progress_bar=False,
            progress_callback=report,
            return_raw_trace=True,
            save_warmup=False,
        )

    # Chains that spend their time in Python would only fight over its lock.
    width = cores() if density.geometry.worth_threads or compiled[0] else 1
    waiting = iter(range(len(chains)))
    try:
        with Progress("Sampling", len(chains) * (draws + tune)) as progress:
            for position in islice(waiting, width):
                running[position] = launch(position)
            while running:
                done = _next_trace(running)
                if errors:
                    raise errors[0]
                if done is None:
                    progress.update(sum(finished))
                    continue
                position, trace = done
                del running[position]
                if (following := next(waiting, None)) is not None:
                    running[following] = launch(following)
                frame = chains[position].preconditioner
                stats[position] = _read(trace, frame, points[position])
                del done, trace  # it is as large as the chain's points
    except BaseException as error:
        # nutpie would first finish its trajectory, of up to 1,023 evaluations.
        errors.append(error)
        for each in filter(None, compiled):
            each.stop()
        for sampler in running.values():
            with suppress(RuntimeError):  # a chain may have found no start
                sampler.cancel()
        if isinstance(error, RuntimeError) and "initialization points failed" in str(error):
            raise InputError(NO_FINITE_START) from error
        raise
    joined = {name: np.concatenate([stats[i][name] for i in sorted(stats)]) for name in _STATS}
    return points.reshape(-1, density.size), joined


def _next_trace(running: dict[int, Any]) -> tuple[int, Any] | None:
    """Wait a moment for the oldest chain, then look at the others. nutpie can wait for only one."""
    for turn, (position, sampler) in enumerate(running.items()):
        with suppress(TimeoutError):
            return position, sampler.wait(timeout=_GLANCE_SECONDS if turn else _POLL_SECONDS)
    return None


def _read(trace: Any, preconditioner: Preconditioner, points: Array) -> dict[str, Array]:
    """Fill `points` with one chain's draws after tuning, and return their statistics."""
    import pyarrow

    ((draws,), (stats,)) = trace.get_arrow_trace()
    count, size = points.shape
    z = pyarrow.array(draws.column("z")).flatten().to_numpy().reshape(-1, size)
    z = z[-count:]
    for rows in blocks(count, _VALUES_PER_BLOCK // size):
        points[rows] = preconditioner.place(z[rows])
    columns = {ours: pyarrow.array(stats.column(theirs)) for ours, theirs in _STATS.items()}
    return {name: each.to_numpy(zero_copy_only=False)[-count:] for name, each in columns.items()}


def _model(
    density: Density, chain: Chain, compiled: Compiled | None, errors: list[BaseException]
) -> Any:
    from nutpie.compile_pymc import CompiledPyMCModel
    from nutpie.compiled_pyfunc import from_pyfunc

    size, preconditioner = density.size, chain.preconditioner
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
        if not errors:
            try:
                with np.errstate(all="ignore"):  # this runs in nutpie's thread
                    value, gradient = density.value_and_gradient(preconditioner.place(z))
                    return value, preconditioner.pull_back(gradient)
            except BaseException as error:  # noqa: BLE001  (nutpie would panic; `sample` raises it)
                errors.append(error)
        return STOPPED, np.ones(size)

    return from_pyfunc(
        size,
        lambda: log_density,
        lambda *_: lambda z: {"z": np.array(z)},
        [np.dtype("float64")],
        [(size,)],
        ["z"],
        make_initial_point_fn=start,
    )
