"""Times to an event, with proportional hazards and a baseline of any shape."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Layout
from posterity.core.rows import Rows
from posterity.core.variables import Variable
from posterity.core.weights import is_survey, simple_sample, weights_of
from posterity.densities.space import Block
from posterity.distributions.hazards import Baselines, Pieces, ProportionalHazards, intervals
from posterity.distributions.survival import KaplanMeier, Times
from posterity.models.common.coefficients import Coefficients
from posterity.models.regression.families.parts import cox_tiles
from posterity.models.regression.families.parts.baseline import Baseline
from posterity.models.regression.families.parts.censoring import Censorable
from posterity.models.regression.families.parts.cox_tiles import CENSORED, EXACT, TIED
from posterity.models.regression.families.parts.schoenfeld import proportionality_notes
from posterity.models.regression.family import Start, column_name
from posterity.models.regression.family_parameters import FamilyParameters
from posterity.models.regression.observed import Observed
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks
from posterity.priors import Normal
from posterity.priors.base import ScalarPrior, Support

_MOST_STRATA, _FEW_STRATA, _LEAST_EVENTS = 100, 10, 5
_BLOCK = 2**14


@dataclass(frozen=True)
class Cox(Censorable, tag="CoxFamily"):
    """The hazard is exp(η) times a baseline, whose log is a linear spline in log time.

    Each level of `strata` has its own baseline. A row is at risk from its `entry` to its response.
    `baseline` is the prior of the spline's standardised coefficients, and the fit finds `knots`.
    """

    _: KW_ONLY
    strata: str | Sequence[str] | None = None
    entry: str | None = None
    baseline: ScalarPrior | None = None
    knots: Baseline | None = None

    name = "cox"
    title = "Cox regression"
    meaning = "the log hazard, in proportion to a baseline"
    supports: ClassVar = {"baseline": Support.REAL}
    log_likelihood = staticmethod(cox_tiles.log_likelihood)  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        column_name("entry", self.entry)
        if self._limits:
            raise InputError(
                "The cox family takes no lower= or upper=. Mark censored rows with event=, and "
                "give a late start in entry=."
            )
        if not isinstance(self.strata, str | None):
            self._store(strata=Inputs.names(self.strata))
        if not isinstance(self.knots, Baseline | None):
            raise InputError("The cox family places its own knots. Leave out knots=.")

    @property
    def is_censored(self) -> bool:
        return bool(self.event or self.entry)

    @property
    def times(self) -> Times:  # type: ignore[override]
        return Times("hazard ratios", self.knots.end if self.knots else math.inf, is_relative=True)

    def inputs(self, usual: Inputs) -> Inputs:
        marks = {**super().inputs(usual).marks, **({"entry": self.entry} if self.entry else {})}
        cells = ":".join(f"C(`{name}`)" for name in Inputs.names(self.strata or ["_"]))
        own = {"strata": f"~ 0 + {cells}"} if self.strata else {}
        return replace(usual, marks=marks, predictors=own)

    def impossible(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        yield from super().impossible(rows)
        entry = rows.named.get("entry", 0)
        cure = "Measure every time from one origin, such as diagnosis or birth."
        yield (rows.response < 0) | (entry < 0), f"A time cannot be negative. {cure}"
        if self.entry:
            cause = f"A row must end after entry={self.entry!r}, or it is never at risk."
            yield rows.response <= entry, f"{cause} Correct it, or leave it out. {cure}"

    def open_sides(self, rows: Rows) -> Array:
        return -super().open_sides(rows)

    def _records(self, rows: Rows) -> Array:
        weights, entry = rows.weighted(np.ones(len(rows))), rows.named.get("entry", 0)
        each = entry, rows.response, weights, weights * rows.named.get("event", 1)
        return np.array(np.broadcast_arrays(*each))

    def resolve(self, data: Data) -> Self:
        strata = data.layout.predictors["strata"].columns if self.strata else ()
        knots = self.knots
        if knots is None or knots.strata != strata:
            records, stratum = self._records(data.rows), _stratum(data.rows)
            _refuse_unidentified(data, stratum, records[-1])
            knots = Baseline.of(strata, stratum, records)
        return replace(self, baseline=self.baseline or Normal(0, 1), knots=knots)

    @property
    def parameters(self) -> "_Shape":
        return _Shape(self)

    @property
    def _pieces(self) -> Pieces:
        assert self.knots is not None, "the family is not resolved"
        return self.knots.pieces

    def description(self, layout: Layout) -> tuple[str, ...]:
        strata = " and ".join(Inputs.names(self.strata)) if self.strata else ""
        lines = (
            f"Coefficients raise {self.meaning}{strata and f' for each {strata}'}.",
            f"Censored {self._when_censored}." * bool(self.event),
            f"At risk from {self.entry}." * bool(self.entry),
        )
        tail = "Predicted times take the hazard to stay as it is when follow-up ends."
        return " ".join(filter(None, lines)), tail

    def notes(self, data: Data, eta: Callable[[Rows], Array]) -> tuple[str, ...]:
        rows = data.rows
        if is_survey(data):
            rows = replace(rows.take(simple_sample(weights_of(data))), weights=None)
        records = self._records(rows)
        records[0] -= self.entry is None  # an event may come at 0
        # With the mean of exp(η), a frailty's score is that of the marginal likelihood.
        each = (special.logsumexp(eta(rows.take(at)), axis=0) for at in blocks(len(rows), _BLOCK))
        own = rows.x, np.concatenate(list(each)), _stratum(rows), records
        return proportionality_notes(data.layout.terms, *own)

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        """Each row's events against those that its stratum's crude hazard expects."""
        (entry, y, weights, events), stratum = self._records(rows), _stratum(rows)
        seen, expected, entry = events > 0, np.zeros(len(rows)), entry - (self.entry is None)
        for at in (stratum == k for k in np.unique(stratum)):
            crude = KaplanMeier.of(y[at], ~seen[at], entry[at], weights[at]).cumulative_hazard
            expected[at] = crude(y[at]) - crude(entry[at])
        precisions = (seen + expected) / 2 + 1e-3
        return (seen - expected) / precisions, precisions

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        return -float(np.average(data.rows.offset, weights=data.weights)), 1.0

    def starts(self, data: Data, prior: Coefficients, rng: np.random.Generator) -> list[Start]:
        pieces = self._pieces
        events = np.bincount(_stratum(data.rows), self._records(data.rows)[-1], len(pieces.origins))
        counts = np.diff(pieces.firsts)
        widths = (1 + np.repeat(events / counts, counts) @ pieces.basis**2) ** -0.5
        own = {"baseline": (0 * widths, widths)}
        return [replace(each, parameters=own) for each in super().starts(data, prior, rng)]

    def residual_variance(self, data: Data, parameters: Parameters) -> float:
        return math.pi**2 / 6

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        import pytensor.tensor as pt

        xp = SimpleNamespace(**vars(pt) | {"asarray": pt.as_tensor})
        y, entry, stratum = (parameters[name] for name in ("time", "entry", "stratum"))

        def dist(eta: Any, z: Any, size: Any) -> Any:
            amounts = pm.Exponential.dist(1, size=size) * pt.exp(-eta)
            return Baselines(self._pieces, z[None], xp).later(entry, amounts, stratum)[0]

        def logp(value: Any, eta: Any, z: Any) -> Any:
            own, ends = Baselines(self._pieces, z[None], xp), intervals(self._pieces.ties, y, entry)
            start, stop = (pt.where(pt.eq(value, y), end, value) for end in ends)
            past = -pt.exp(eta) * own.between(entry, stop, stratum)
            seen = own.log_density(eta, entry, start, stop, stratum)
            return pt.where(parameters["event"], seen, past)[0]

        arguments = {"eta": eta, "z": parameters["baseline"]}
        return Observed(arguments, dist, logp, is_discrete=False, is_censored=True), {}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> ProportionalHazards:
        own = (parameters[name][0] for name in ("stratum", "entry", "event"))
        return ProportionalHazards(Baselines(self._pieces, parameters["baseline"]), eta, *own)

    def marginal_mean(
        self, eta: Array, variance: Array, parameters: Parameters, layout: Layout
    ) -> Array:
        return self.predictive(eta, parameters, layout).marginal_mean(variance)

    def _spans(self, rows: Rows) -> tuple[Array, Array]:
        """Each row's kind, and its entry with the ends of its event's interval."""
        own = self.parameters.at_rows(rows)
        start, stop = intervals(self._pieces.ties, rows.response, own["entry"])
        kinds = np.where(own["event"], np.where(start < stop, TIED, EXACT), CENSORED)
        return kinds, np.array([own["entry"], np.where(kinds == TIED, start, 0), stop])

    def constant(self, rows: Rows) -> float:
        kinds, (_, start, stop) = self._spans(rows)
        return -float(rows.total(np.log(stop - start) * (kinds != CENSORED)))

    def tile_inputs(self, rows: Rows) -> tuple[Array, list[Array]]:
        pieces, (kinds, times) = self._pieces, self._spans(rows)
        piece, past = pieces.located(times, _stratum(rows))
        return cox_tiles.table_of(pieces), [kinds, *np.where(times > 0, piece, -1), *past]


class _Shape(FamilyParameters):
    """The baseline's coefficients are checked as a smooth's effects are, and are not reported."""

    @property
    def variables(self) -> tuple[Variable, ...]:
        dims = {"baseline_term": self.family.knots.labels}
        return (Variable("baseline", dims, reported=False, is_effect=True),)

    @property
    def blocks(self) -> tuple[Block, ...]:
        count = len(self.family.knots.labels)
        return (Block("baseline", [self.family.baseline] * count, (count,)),)

    def pymc(self) -> dict[str, Any]:
        return {"baseline": self.family.baseline.pymc("baseline", dims="baseline_term")}

    def at_rows(self, rows: Rows) -> dict[str, Array]:
        stratum = _stratum(rows)
        entry = rows.named.get("entry", self.family.knots.pieces.origins[stratum])
        found = {
            "stratum": stratum,
            "entry": entry,
            "event": rows.named.get("event", 1 + 0 * entry) == 1,
        }
        return found if rows.y is None else found | {"time": rows.y}

    def flat(self, layout: Layout) -> Any:
        """Not quite flat, or the hazard would fall without end wherever no event was seen."""
        return replace(self.family, baseline=Normal(0, 10))

    def unset(self) -> Any:
        return replace(self.family, baseline=None, knots=None)


def _stratum(rows: Rows) -> Array:
    cells = rows.predictors.get("strata")
    return np.zeros(len(rows), dtype=int) if cells is None else cells.argmax(axis=1)


def _refuse_unidentified(data: Data, stratum: Array, events: Array) -> None:
    layout, (firsts, own) = (
        data.layout,
        np.unique(stratum, return_index=True, return_inverse=True)[1:],
    )
    if not (events.any() and data.y.any()):
        raise InputError(
            f"No event was seen, or none of {layout.response} is above 0, so the baseline has no "
            "shape. Check that event= is 1 for an event, or use families.Weibull(shape=1)."
        )
    informed = np.count_nonzero(np.bincount(own, events))
    if len(firsts) > _MOST_STRATA or _FEW_STRATA < informed > events.sum() / _LEAST_EVENTS:
        raise InputError(
            f"{len(firsts):,} strata with {events.sum():,.6g} events are too many: each has a "
            f"baseline, so up to {_MOST_STRATA} are taken, with {_LEAST_EVENTS} events each on "
            "average. For pairs or small centres, write (1 | g) in place of strata=."
        )
    if layout.intercept is None:
        if not np.allclose(data.x @ np.linalg.lstsq(data.x, np.ones(len(own)))[0], 1):
            raise InputError(
                "The intercept is the level of the baseline hazard, so keep it. Take the 0 or the "
                "- 1 out of the formula."
            )
    elif len(firsts) > 1:
        is_fixed = (data.x == data.x[firsts][own]).all(axis=0) & (np.ptp(data.x, axis=0) > 0)
        for at in np.flatnonzero(is_fixed):
            raise InputError(
                f"{layout.columns[at]} does not vary within any stratum, so the strata's baselines "
                "take up its effect. Leave it out. For an effect of x in each stratum g, write x:g."
            )
