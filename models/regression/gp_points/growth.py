"""Choose the inducing points of `gp()` terms, and add more until they leave nothing out.

Interpolation leaves out a variance rₙ at a row whose information is wₙ. The total Σ wₙrₙ bounds the
divergence from the exact posterior (Burt, Rasmussen and van der Wilk). It is held to a small share
of the same sum over the function's posterior variances, which is its degrees of freedom.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.rows import Rows
from posterity.models.common.inducing_points import Pivots, has_pattern
from posterity.models.regression.families.parts.censoring import as_recorded
from posterity.models.regression.family import Family
from posterity.models.regression.gaussian_terms.gp import GP
from posterity.models.regression.gp_points.first_guess import first_guess
from posterity.models.regression.gp_points.rough_fit import rough_draws
from posterity.models.regression.inducing import Inducing
from posterity.models.regression.latent import Latent
from posterity.numerics.arrays import Array, Parameters, as_matrix
from posterity.numerics.structs import struct
from posterity.problems.problem import Problem
from posterity.system.progress import Progress

MOST_POINTS, MOST_CELLS = 500, 50_000_000
_FEW_INPUTS, _FEW_POINTS, _FIRST_POINTS = 50, 30, 100  # so few cost too little to save on
_AIM, _LARGEST_SHARE, _ROUGH_SHARE = 0.01, 0.05, 0.1  # the last is enough for a rough fit
_DEAR_POINTS = 200  # each so many raise the aim by its own size
_LEAST_JITTER, _JITTER_LOSS = 1e-12, 0.01
_MOST_JITTER, _CLOSED_JITTER = 1e-5, 1e-7  # rounding grows as its inverse
_NEARLY_ALL = 0.8
_DRAWS, _DRAWS_OF_ROWS = 100, 10
_FIRST_SPREAD = 0.5  # of log lengthscales
_ROUNDS, _ZOOMS, _ZOOM = 16, 4, 3.0
_GROWTH = 1.5  # a fit with too few points is unsure, and asks for more than it will need
_POINTS_PER_CHECK = 5

type Chosen = dict[str, Inducing]


@struct
class _View:
    """What some draws say of one term, at each of its distinct inputs `x`."""

    term: GP
    x: Array
    information: Array
    scores: Array
    """With a row for each predictor."""
    thetas: Array

    @property
    def most(self) -> int:
        return min(MOST_POINTS, len(self.x))

    @cached_property
    def omitted_share(self) -> float:
        term, covariance, thetas = self.term, self.term.covariance, self.thetas
        points, jitter = np.array(term.inducing.points), term.inducing.jitter
        weights = term.interpolation(self.x)[0]
        weighted = weights * self.information[:, None]
        products, root = weighted.T @ weights, covariance.root(thetas, points, jitter)

        def omitted(theta: Array) -> float:
            own = covariance.average(theta, points, points)
            kept = np.vdot(products, own) + products.trace() * jitter * own.diagonal().mean()
            shared = np.vdot(weighted.T, covariance.average(theta, points, self.x))
            return float(self.information @ covariance.variances(theta, self.x) - 2 * shared + kept)

        shares = np.array(list(map(omitted, thetas[:, None]))) / _freedom(root.T @ products @ root)
        return float(np.minimum(shares, 1).mean())  # no draw can be more than wholly wrong

    @property
    def has_pattern(self) -> bool:
        """Whether neighbours' residuals agree, as they do where a fit has missed finer detail."""
        return has_pattern(self.x / np.where(sds := self.x.std(axis=0), sds, 1), self.scores)

    def zoomed(self, times: int) -> "_View":
        """With shorter lengthscales."""
        factors = np.where(self.term.covariance.marks("lengthscale"), _ZOOM**-times, 1)
        return replace(self, thetas=self.thetas * factors)

    def chosen(self, least: int, most: int, most_jitter: float) -> Inducing:
        """By a Cholesky factor that takes its pivot where the most is left out."""
        covariance, x, thetas, w = self.term.covariance, self.x, self.thetas, self.information
        left, most = covariance.variances(thetas, x), min(most, self.most)
        jitter = float(np.clip(_JITTER_LOSS / (w @ left + 1e-300), _LEAST_JITTER, most_jitter))
        floor, start = jitter * left.mean(), tuple(np.median(thetas, axis=0).tolist())
        exact = Inducing(as_matrix(x[: self.most]), jitter, start)
        if len(x) <= max(least, _FEW_INPUTS):
            return exact
        # A row that says nothing is still predicted.
        pivots = Pivots(partial(covariance.average, thetas), x, left, w + w.mean() / 2, most, floor)
        products, due = np.zeros((most, most)), max(least, _POINTS_PER_CHECK)
        for new in pivots:
            m = new.stop
            products[new, :m] = (w * pivots.factor[new]) @ pivots.factor[:m].T
            if m >= due:
                if w @ pivots.left <= _AIM * (1 + m / _DEAR_POINTS) * _freedom(products, m):
                    break
                due = m + _POINTS_PER_CHECK
        taken, left = pivots.taken, pivots.left
        if len(taken) >= _NEARLY_ALL * len(x) and len(x) <= MOST_POINTS:
            return exact
        reach = 1.01 * float(left.max()) + 2 * floor
        return Inducing(as_matrix(x[taken]), jitter, start, as_matrix(thetas), reach)


def _freedom(products: Array, count: int | None = None) -> float:
    """From the lower triangle of the whitened effects' information. It is at least 1."""
    values = np.linalg.eigvalsh(products[:count, :count]).clip(0)
    return max(float((values / (1 + values)).sum()), 1.0)


@struct
class Processes:
    """The `gp()` terms of a regression. `arguments` gives η and the family's parameters."""

    problem: Problem
    latent: Latent
    data: Data
    family: Family
    arguments: Callable[[Parameters, Rows], tuple[Array, Parameters]]

    @property
    def terms(self) -> dict[str, GP]:
        return {term.spec.name: term for term in self.latent.terms if isinstance(term, GP)}

    def digest(self, term: GP) -> int:
        x, y = term.fitted_points(self.data), self.data.y
        return zlib.crc32(x.tobytes() + y.tobytes() + str(term.covariance.kernel).encode())

    def _view(self, term: GP, information: Array, scores: Array, thetas: Array) -> _View:
        x, which = np.unique(term.fitted_points(self.data), axis=0, return_inverse=True)
        by_row = self.data.rows.weighted(np.vstack([information, scores]))
        sums = np.array([np.bincount(which, each) for each in by_row])
        thetas = thetas if np.ptp(thetas, axis=0).any() else thetas[:1]
        return _View(term, x, sums[0], sums[1:], thetas)

    def first_view(self, term: GP, rng: np.random.Generator) -> _View:
        theta, information = first_guess(term, self.family, self.data, rng)
        moves = rng.normal(0, _FIRST_SPREAD, (_DRAWS // 2, len(theta)))
        moves *= term.covariance.marks("lengthscale")
        thetas = theta * np.exp(np.vstack([moves, -moves]))
        return self._view(term, information, 0 * information, thetas)

    def views(self, draws: Parameters) -> Iterator[_View]:
        count, rows, family = max(map(len, draws.values())), self.data.rows, self.family
        thetas = self.latent.thetas(draws, count)
        few = {name: each[:: -(-count // _DRAWS_OF_ROWS)] for name, each in draws.items()}
        eta, own = self.arguments(few, rows)

        def log_likelihood(of: str | None, step: Array) -> Array:
            moved = dict(own)
            if of is not None:
                support = family.supports[of]
                moved[of] = support.constrain(support.unconstrain(own[of]) + step)
            each = as_recorded(family, eta + step * (of is None), moved, self.data.layout, rows)
            return each.log_likelihood(rows.response)

        for term in self.terms.values():
            of = term.spec.parameter
            step = 1e-3 * (1.0 if of else family.location_and_scale(self.data)[1])
            axes = step * np.eye(self.latent.predictors)
            down, level, up = (
                np.array([log_likelihood(of, side * axis) for axis in axes]) for side in (-1, 0, 1)
            )
            bends = np.nan_to_num(2 * level - up - down, posinf=0).clip(0).mean((0, 1)) / step**2
            slopes = np.nan_to_num(up - down, posinf=0, neginf=0).mean(axis=1) / (2 * step)
            yield self._view(term, bends, slopes, thetas[:, self.latent.theta_spans[term.place]])

    def chosen(self, view: _View, most: int) -> Inducing:
        """Where all is known, the answer is a closed form and costs one factorisation."""
        is_known = all(isinstance(p, float) for s in view.term.covariance.slots for p in s.priors)
        is_closed = (
            is_known and self.family.needs == "statistics" and not self.family.parameters.priors
        )
        most = min(most, room := MOST_CELLS // self.data.count)
        if room < min(_FEW_INPUTS, len(view.x)):
            raise _refusal(view.term, room)
        least = min(MOST_POINTS, room) if is_closed else _FEW_POINTS
        found = view.chosen(least, max(least, most), _CLOSED_JITTER if is_closed else _MOST_JITTER)
        return replace(found, digest=self.digest(view.term))

    def is_full(self, view: _View) -> bool:
        return view.term.count >= min(view.most, MOST_CELLS // self.data.count)

    def checks(self, posterior: Posterior) -> Iterator[Check]:
        advice = "The function needs more points than it can have. Give it a smoother kernel."
        for view in self.views(posterior.thinned(_DRAWS).draws):
            name = f"variance beyond the points of {view.term.spec.name}"
            yield Check.at_most(name, view.omitted_share, _LARGEST_SHARE, advice)

    def refined(self, posterior: Posterior) -> Chosen:
        """New points for the terms that fail their check, and can do better."""
        if posterior.ok:
            return {}
        found = {}
        for view in self.views(posterior.thinned(_DRAWS).draws):
            if view.omitted_share > _LARGEST_SHARE:
                old, new = view.term.inducing, self.chosen(view, MOST_POINTS)
                if not self.is_full(view) or new.jitter < old.jitter / 2:
                    found[view.term.spec.name] = new
        return found


def grown(with_points: Callable[[Chosen], Processes], given: Mapping[str, Inducing]) -> Chosen:
    """Fit roughly, choose the points that this fit needs, and repeat until it had enough.

    Too few points can hide a short lengthscale, so a pattern in the residuals makes it try those.
    """
    processes, rng = with_points({}), np.random.default_rng(0)
    terms = processes.terms
    if all(name in given and given[name].digest == processes.digest(terms[name]) for name in terms):
        return {name: given[name] for name in terms}
    with Progress("Choosing the inducing points"), np.errstate(all="ignore"):
        first = {name: processes.first_view(term, rng) for name, term in terms.items()}
        found = {name: processes.chosen(view, _FIRST_POINTS) for name, view in first.items()}
        zooms = dict.fromkeys(terms, 0)
        for _ in range(_ROUNDS):
            processes, is_settled = with_points(found), True
            for view in processes.views(rough_draws(processes.problem, _DRAWS, rng)):
                term, name, can_grow = view.term, view.term.spec.name, not processes.is_full(view)
                is_coarse = bool(term.inducing.thetas) and view.omitted_share > _ROUGH_SHARE
                if is_coarse and not can_grow:
                    raise _refusal(term, term.count)
                zooms_in = can_grow and not is_coarse and zooms[name] < _ZOOMS and view.has_pattern
                zooms[name] += zooms_in
                most = int(term.count * (_GROWTH if is_coarse else _ZOOM))
                found[name] = processes.chosen(view.zoomed(zooms_in * zooms[name]), most)
                is_settled &= not (zooms_in or (is_coarse and found[name].thetas))
            if is_settled:
                break
    return found


def _refusal(term: GP, most: int) -> InputError:
    return InputError(
        f"{term.spec.name} needs more than {most:,} inducing points. The limits are "
        f"{MOST_POINTS:,} points, and {MOST_CELLS:,} for rows × points. Give it a smoother kernel, "
        "or fewer rows or inputs. For a long rough series, use ar1() or rw()."
    )
