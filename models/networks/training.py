"""The settings that all networks share, and training by Adam (Kingma and Ba)."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from posterity.core.checks import Check
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.spec import Spec, number, one_of, whole_number
from posterity.models.networks.layers import ACTIVATIONS, MOST_WEIGHTS, Architecture, ColumnScaling
from posterity.models.networks.loss import Examples, Loss
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.numerics.threads import checkpoint
from posterity.system.progress import Progress

BIAS_SD = 2.5
_TRAINING_L2 = 0.05
_MOST_LAYERS = 50
_LEAST_HELD_OUT = 3
_STEPS, _EPOCHS = 10_000, (30, 5000)
_PATIENT_STEPS, _LEAST_PATIENCE = 1000, 10
_MOMENTUM, _MEMORY, _EPSILON = 0.9, 0.999, 1e-8
_LATE_SHARE = 0.2  # at a steady slope, the falling rate leaves a quarter to the second half


def share(name: str, value: object) -> float:
    if not 0 <= (found := number(name, value)) < 1:
        raise InputError(f"{name} is a share, from 0 to below 1, such as 0.2, not {value!r}.")
    return found


def not_negative(name: str, value: object) -> float:
    if not 0 <= (found := number(name, value)) <= 1e12:
        raise InputError(f"{name} must be from 0 to 1e12, not {value!r}.")
    return found


@struct
class Trained:
    """For each network: the weights that were kept, and the rows that it saw and did not see."""

    flat: Array
    seen: Array
    unseen: Array
    loss: Array
    """The plain loss on the rows that it saw or did not see, whichever is larger."""
    checks: tuple[Check, ...]
    records: dict[str, Array]
    """Of the first network."""


@dataclass(frozen=True, kw_only=True)
class Trainable(Spec):
    hidden: Sequence[int] = (32,)
    activation: str = "tanh"
    l2: float | None = None
    dropout: float = 0.0
    input_noise: float = 0.0
    validation: float = 0.2
    patience: int | None = None
    epochs: int | None = None
    batch: int = 64
    rate: float = 0.01
    initial_scale: float = 1.0
    """Training starts from weights whose sd is this over √fan-in."""
    scaling: ColumnScaling | None = field(default=None, repr=False)
    """Filled in by `resolve`."""

    def __post_init__(self) -> None:
        listed = isinstance(self.hidden, Iterable) and not isinstance(self.hidden, str)
        widths = tuple(self.hidden) if listed else (self.hidden,)
        if len(widths) > _MOST_LAYERS:
            raise InputError(f"hidden has {len(widths):,} layers. Use at most {_MOST_LAYERS}.")
        one_of("activation", self.activation, *ACTIVATIONS)
        self._store(
            hidden=tuple(whole_number("Each width in hidden", w, 1, MOST_WEIGHTS) for w in widths),
            l2=None if self.l2 is None else not_negative("l2", self.l2),
            dropout=share("dropout", self.dropout),
            input_noise=not_negative("input_noise", self.input_noise),
            validation=share("validation", self.validation),
            batch=whole_number("batch", self.batch),
            rate=number("rate", self.rate, positive=True),
            initial_scale=not_negative("initial_scale", self.initial_scale),
        )
        for name in ("patience", "epochs"):
            if (value := getattr(self, name)) is not None:
                self._store(**{name: whole_number(name, value, most=1_000_000)})
        if self.patience and not self.validation:
            raise InputError("patience needs held-out rows. Give validation a share such as 0.2.")
        if not isinstance(self.scaling, ColumnScaling | None):
            raise InputError("scaling is learned from the data. Leave it out.")
        Architecture((1, *self.hidden, 1), ()).refuse_if_huge()

    @property
    def _scaling(self) -> ColumnScaling:
        assert self.scaling is not None, "the model is not resolved"
        return self.scaling

    def _split(
        self, loss: Loss, rows: Examples, networks: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The rows that each network sees, and those that it holds out: a different share each."""
        free, firsts = rng.permutation(len(rows)), np.zeros(0, int)
        if loss.classifies:  # each class keeps a row to learn from
            at = np.unique(rows.target[free].argmax(axis=1), return_index=True)[1]
            free, firsts = np.delete(free, at), free[at]
        held = int(self.validation * len(rows))
        held = held if held * networks >= _LEAST_HELD_OUT else 0
        orders = np.array([np.append(np.roll(free, -k * held), firsts) for k in range(networks)])
        return orders[:, held:], orders[:, :held]

    def _layers_line(self, architecture: Architecture) -> str:
        widths = "–".join(map(str, architecture.widths))
        return f"Layers: {widths}, {self.activation}, {architecture.size:,} weights."

    def _stopping_lines(self, posterior: Posterior) -> tuple[str, ...]:
        records = posterior.records
        if "held_out" in records:
            epoch, rows = records["best_epoch"], len(records["held_out"])
            return (f"The weights are those of epoch {epoch}, the best on {rows:,} held-out rows.",)
        too_few = "There are too few rows to hold some out, so training did not stop early."
        return (too_few,) if self.validation and "best_epoch" in records else ()

    def _precisions(self, architecture: Architecture) -> Array:
        flat, l2 = np.zeros(architecture.size), _TRAINING_L2 if self.l2 is None else self.l2
        for biases, weights in architecture.split(flat):
            biases[:], weights[:] = BIAS_SD**-2 if l2 else 0, l2 * len(weights)
        return flat

    def _corrupted(self, x: Array, rng: np.random.Generator) -> Array:
        return x + self.input_noise * rng.standard_normal(x.shape) if self.input_noise else x

    def _with_dropout(
        self, loss: Loss, x: Array, target: Array, rng: np.random.Generator
    ) -> Examples:
        keep = 1 - self.dropout
        widths = loss.architecture.widths[1:-1] if self.dropout else ()
        masks = ((rng.random((*x.shape[:2], width)) < keep) / keep for width in widths)
        return Examples(x, target, tuple(masks))

    def _train(
        self,
        loss: Loss,
        rows: Examples,
        rng: np.random.Generator,
        corrupted: Callable[[Array, np.random.Generator], Array] | None = None,
        variance: Callable[[Array], Array] = np.ones_like,
        networks: int = 1,
    ) -> Trained:
        """Minimise loss/σ² + ½·log σ² + penalty/N. `variance` gives σ² from the loss.

        A task with its own `corrupted` is also scored on corrupted rows, the same in each epoch.
        """
        seen, unseen = self._split(loss, rows, networks, rng)
        scored = Examples(corrupted(rows.x, rng), rows.target) if corrupted else rows
        steps, held = math.ceil(seen.shape[1] / self.batch), unseen.shape[1]
        epochs = self.epochs or int(np.clip(_STEPS // steps, *_EPOCHS))
        patience = self.patience or max(_PATIENT_STEPS // steps, _LEAST_PATIENCE)
        decay = self._precisions(loss.architecture) / seen.shape[1]
        adam = _Adam(np.array([loss.architecture.start(rng, self.initial_scale) for _ in seen]))
        losses, objective, validation = [], [], []
        best, kept, least = np.zeros(networks, int), adam.flat.copy(), np.full(networks, math.inf)
        with Progress("Training", epochs) as progress:
            for epoch in range(epochs + 1):
                losses.append(loss.value(adam.flat, scored, seen))
                noise = variance(losses[-1])
                penalty = adam.flat**2 @ decay / 2
                objective.append(losses[-1] / noise + np.log(noise) / 2 + penalty)
                validation.append(loss.value(adam.flat, scored, unseen) if held else losses[-1])
                if not np.isfinite(objective[-1]).all():
                    break
                better = (epoch - best <= patience) & (validation[-1] < least) | (not held)
                best[better], kept[better] = epoch, adam.flat[better]
                least[better] = validation[-1][better]
                if epoch == epochs or epoch - best.max() >= patience:
                    break
                for some in np.array_split(rng.permutation(seen.shape[1]), steps):
                    checkpoint()
                    batch = rows[seen[:, some]]
                    x = (corrupted or self._corrupted)(batch.x, rng)
                    slope = loss.gradient(adam.flat, self._with_dropout(loss, x, batch.target, rng))
                    slope += noise[:, None] * decay * adam.flat
                    adam.step(slope, self.rate * (1 - adam.steps / (epochs * steps)))
                progress.update(epoch + 1)
        records = {"objective": np.array(objective)[:, 0], "best_epoch": np.array(best[0])}
        if held:
            records |= {"validation": np.array(validation)[:, 0], "held_out": np.sort(unseen[0])}
        average = np.mean(losses, axis=1)
        cut_short = epoch == epochs and (not held or best.mean() > epochs / 2)
        checks = [_divergence(objective)]
        if cut_short and average[-1] < average[0]:
            checks.append(_still_learning(average, _loss_of_guessing(rows.target[seen[0]], loss)))
        worse = np.maximum(np.array(losses)[best, np.arange(networks)], least)
        return Trained(kept, seen, unseen, worse, tuple(checks), records)


class _Adam:
    def __init__(self, flat: Array) -> None:
        self.flat, self.steps = flat, 0
        self._mean, self._square = np.zeros((2, *flat.shape))

    def step(self, slope: Array, rate: float) -> None:
        self.steps += 1
        self._mean += (1 - _MOMENTUM) * (slope - self._mean)
        self._square += (1 - _MEMORY) * (slope**2 - self._square)
        size = np.sqrt(self._square / (1 - _MEMORY**self.steps)) + _EPSILON
        self.flat = self.flat - rate / (1 - _MOMENTUM**self.steps) * self._mean / size


def _divergence(objective: list[Array]) -> Check:
    rise = np.nan_to_num(np.max(objective[-1] - objective[0]), nan=math.inf, posinf=math.inf)
    return Check.at_most("rise of the objective", rise, 0, "Training diverged. Lower rate.")


def _loss_of_guessing(target: Array, loss: Loss) -> float:
    """With the same answer for every row."""
    each = special.entr(target.mean(axis=0)) if loss.classifies else target.var(axis=0) / 2
    return float(each.sum())


def _still_learning(losses: Array, guessing: float) -> Check:
    # A poor start makes the whole fall large, however far from the end training stops.
    fall = min(losses[0] - losses[-1], guessing / 2 or math.inf)
    late = (losses[(len(losses) - 1) // 2] - losses[-1]) / fall
    advice = "The network was still learning when its epochs ran out. Raise epochs, or rate."
    return Check.at_most("late fall in loss", late, _LATE_SHARE, advice)
