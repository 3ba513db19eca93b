"""One posterior from the fits to several completed tables: the mixture of theirs."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from posterity.core.checks import Check
from posterity.core.errors import InputError, listed
from posterity.core.posterior import Posterior, varying
from posterity.core.spec import encode
from posterity.core.variables import effect_count, reported_draws
from posterity.fitting.arguments import engine_for
from posterity.fitting.intake import Table, data_of
from posterity.fitting.result import Result
from posterity.fitting.running import run
from posterity.fitting.updating import method_again
from posterity.numerics.arrays import Array
from posterity.problems.model import BoundModel

# With so many for each unit of missing information, a 95% interval covers at least 92%.
_ENOUGH_COPIES = 20


def pooled(results: Sequence[Result]) -> Result:
    _refuse_unlike(results)
    # The design with the most levels and knots can stand for all the others.
    first = max(
        results, key=lambda r: (len(_parts(r)[0].layout.columns), effect_count(r.variables))
    )
    results = [each if _means_the_same(each, first) else _refitted(each, first) for each in results]
    posteriors, lead = [each.posterior for each in results], results.index(first)
    order = [*results[lead:], *results[:lead]]
    shares = _missing_information(results)
    records = {
        "copies": np.array([each.method for each in posteriors]),
        "not_run": np.unique([name for p in posteriors for name in p.records.get("not_run", ())]),
    }
    posterior = replace(
        _mixture([each.posterior for each in order]),
        checks=_worst_checks(posteriors),
        diagnostics={"missing_info": shares},
        records={name: values for name, values in records.items() if len(values)},
    )
    if any(each.unthinned for each in posteriors):
        whole = _mixture([each.posterior.summarised for each in order])
        posterior = replace(posterior, unthinned=replace(whole, diagnostics=posterior.diagnostics))
    # A note counts once, though its figures differ between the copies.
    notes = {re.sub(r"[\d.,]+", "", note): note for each in order[::-1] for note in each.notes}
    if (wanted := math.ceil(_ENOUGH_COPIES * shares.max(initial=0))) > len(results):
        notes["few"] = (
            f"{len(results)} copies are too few for so much missing information, so the intervals "
            f"are too narrow. Use at least {wanted}."
        )
    copies = tuple(_rows(each).reset_index(drop=True) for each in order[1:])
    table = replace(_parts(first)[1], other_copies=copies)
    return replace(first, posterior=posterior, table=table, notes=tuple(notes.values()))


def _parts(result: Result) -> tuple[BoundModel, Table]:
    return result.ready_made("po.pool")


def _rows(result: Result) -> pd.DataFrame:
    if (rows := _parts(result)[1].rows) is None:
        raise InputError(
            "po.pool needs each fit's rows. Give them back: po.load(path, data=table)."
        )
    return rows


def _refuse_unlike(results: Sequence[Result]) -> None:
    if len(results) < 2:
        raise InputError("po.pool needs two or more fits, one to each table from po.impute.")
    for number, result in enumerate(results, 1):
        result.refuse_pooled("po.pool", "Pool all the copies' own fits at once.")
        problem, table = _parts(result)
        if not problem.can_be_pooled:
            raise InputError(
                f"po.pool is for regressions. The draws of a {type(problem.model).__name__} mean "
                "something only beside their own rows, so predict from each fit."
            )
        if result.posterior.kind == "point":
            raise InputError(f"Fit {number} is a point, with no draws to pool. Use method 'auto'.")
        if encode(table.given) != encode(_parts(results[0])[1].given):
            raise InputError(
                f"Fits 1 and {number} are of different models. Fit one model to every copy. To "
                "mix different models, use po.average."
            )


def _as_part_of(result: Result, first: Result) -> BoundModel:
    """The rows of one copy, under the design and the defaults that the first has learned."""
    problem, table = _parts(first)
    return problem.model.bind(data_of(table.design, _rows(result)))


def _means_the_same(result: Result, first: Result) -> bool:
    """Whether its draws give its rows the same likelihood under the first's knots and centres."""
    if result.variables != first.variables:
        return False
    draws, each = result.posterior.thinned(2).draws, (_parts(result)[0], _as_part_of(result, first))
    own, shared = (problem.response_log_likelihood(draws) for problem in each)
    return np.allclose(own, shared, rtol=1e-8, atol=1e-8, equal_nan=True)


def _refitted(result: Result, first: Result) -> Result:
    problem, (known, table) = _as_part_of(result, first), _parts(first)
    terms = enumerate(zip(problem.data.rows.random, known.data.rows.random, strict=True))
    for t, (own, theirs) in terms:
        times = (np.asarray(each.inputs) for each in (own, theirs))
        is_later = t in known.rough_terms and not np.isin(next(times), next(times)).all()
        if is_later or (own.codes < 0).any():
            raise InputError(
                f"{problem.layout.random[t].name} has other levels or times in each copy. Drop the "
                "rows that lack them before po.impute, or give it the model in model=."
            )
    table, posterior = replace(table, rows=_rows(result)), result.posterior
    engine = engine_for(method_again(posterior))
    found = run(problem, table, engine, posterior.summarised.size, result.seed)
    if not _means_the_same(found, first):
        raise InputError("The copies need different bases for gp(). Use s() in its place.")
    return found


def _mixture(posteriors: Sequence[Posterior]) -> Posterior:
    """An equal share of each, in random order, so that any part of the draws holds every copy."""
    sizes = [each.size for each in posteriors]
    count = min(math.ceil(max(sizes) / len(sizes)), *sizes)
    # Fits with one seed share their random numbers, so each gives other positions.
    kept = [(each, (each.evenly(count) + k) % each.size) for k, each in enumerate(posteriors)]
    order = np.random.default_rng(0).permutation(count * len(sizes))
    names = set[str].intersection(*(set(each.draws) for each in posteriors))
    draws = {
        name: np.concatenate([each.draws[name][at] for each, at in kept])[order]
        for name in posteriors[0].draws
        if name in names
    }
    return Posterior("pooled", draws, "independent", stats={"copy": order // count})


def _missing_information(results: Sequence[Result]) -> Array:
    """Rubin's λ: the share of each parameter's variance that lies between the copies."""
    each = [reported_draws(r.variables, r.posterior.summarised.draws) for r in results]
    between = np.var([d.mean(axis=0) for d in each], axis=0, ddof=1) * (1 + 1 / len(each))
    within = np.mean([d.var(axis=0) for d in each], axis=0)
    return np.asarray(between / np.where(varying(each[0]), between + within, np.inf))


def _worst_checks(posteriors: Sequence[Posterior]) -> tuple[Check, ...]:
    """Of each name: one that failed, or else the nearest to failing."""
    by_name: dict[str, list[tuple[int, Check]]] = {}
    for number, posterior in enumerate(posteriors, 1):
        for check in posterior.checks:
            by_name.setdefault(check.name, []).append((number, check))
    found = []
    for pairs in by_name.values():
        worst = min((c for _, c in pairs), key=lambda c: (c.passed, abs(c.value - c.threshold)))
        if failed := [str(number) for number, check in pairs if not check.passed]:
            worst = replace(worst, advice=f"It failed in copy {listed(failed)}. {worst.advice}")
        found.append(worst)
    return tuple(found)
