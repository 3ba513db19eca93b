"""A series with its forecast, and its residuals' autocorrelation."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from posterity.core.errors import InputError
from posterity.core.layout import Argument
from posterity.core.predictive import Forecast
from posterity.core.rows import Rows
from posterity.core.spec import one_of, probability, whole_number
from posterity.fitting import Fit, expected, prediction
from posterity.fitting.arguments import checked_seed
from posterity.fitting.autocorrelation import paired_correlation
from posterity.fitting.fit_object import result_of
from posterity.fitting.residuals import quantile_residuals
from posterity.fitting.result import Result
from posterity.fitting.time_order import TimeOrder, in_series, series_codes, time_orders, times_in
from posterity.models.regression.clock import Clock
from posterity.numerics.arrays import Array
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import GREY, Figure, colour, short
from posterity.reporting.plots.input_columns import Columns, dated, training_rows
from posterity.reporting.plots.response_axis import Response
from posterity.tables import TableSource, read_table
from posterity.tables.reading.categories import positions_among
from posterity.tables.reading.source import Source

_FAN = 0.5, 0.8, 0.95
_MOST_PANELS, _MOST_PAST, _MOST_AHEAD, _USUAL_AHEAD = 6, 1000, 1000, 60
_MOST_LAGS, _USUAL_LAGS, _MOST_RESIDUALS, _LEAST_PAIRS = 500, 26, 10_000, 5
_DRAWS = 2000


def modelled_order(result: Result) -> TimeOrder | None:
    """The time and series of the noise, or of a term such as ar1(t | g), first one with a bar."""
    if result.table is None or result.table.rows is None:
        return None
    design = result.table.design
    calls = [(design.series.call, design.series.factors)] if design.series else []
    calls += [(group.call, group.grouping.factors) for group in design.groups if group.call]
    for call, factors in calls + [(call, ()) for call in design.calls]:
        if "clock" in call.state:
            source = Source(result.table.rows, design.dates)
            times = times_in(source, time := design.factors[call.inputs[0]].reads[0][0])
            if names := tuple(name for factor in factors for name, _ in factor.reads):
                return TimeOrder(time, times, names, series_codes(source, names))
            return in_series(time, times, design, source)
    return None


def time_order(result: Result, rows: pd.DataFrame, time: str | None, by: str | None) -> TimeOrder:
    """The user's columns, or else the model's, those that look like a time, or the rows' order."""
    design = result.ready_made("This plot")[1].design
    source = Source(rows, design.dates)
    if (own := modelled_order(result)) and time in (None, own.time):
        order = own
    elif time is None:
        plain = TimeOrder.of(None, np.arange(len(rows), dtype=float))
        likely = time_orders(design, rows)  # a month's number that recurs each year is no time
        order = next((o for o in likely if len(pd.unique(o.times)) > 12 or not o.has_ties), plain)
    else:
        one_of("time", time, *source.names)
        labels = [factor.reads[0][0] for factor in design.factors if factor.levels]
        order = in_series(time, times_in(source, time), design, source, labels)
    if by is None:
        return order
    one_of("by", by, *source.names)
    return replace(order, series=(by,), codes=series_codes(source, [by]))


def forecast(
    fit: Fit,
    new: TableSource | None = None,
    *,
    ahead: int | None = None,
    time: str | None = None,
    by: str | None = None,
) -> Figure:
    """Each series, its fitted mean, and a fan that holds 50, 80 and 95% of what follows.

    The fan is for the rows of `new`. Without those, it goes `ahead` so many steps. Other
    inputs then repeat their cycle if they have one, or else keep their last value.
    """
    result = result_of(fit)
    columns, order = Columns(result), time_order(result, training_rows(result), time, by)
    if len(expected.with_response(result, "A forecast").data.layout.classes) > 2:
        raise InputError("A fan needs a number or two classes. Try curve(fit, span=…).")
    if order.time not in columns.numbers:
        raise InputError("A forecast needs a time among the model's inputs. Name it in time=.")
    if new is not None and ahead is not None:
        raise InputError("new already has the times to forecast, so leave out ahead.")
    time, response, notes = str(order.time), Response.of(columns, x=""), list[str]()
    given = None if new is None else read_table(new)
    codes = None if given is None else _codes_of(given, columns, order)
    series = np.unique(order.codes if codes is None else codes[codes >= 0])
    if not len(series):
        raise InputError("new has no row of a fitted series. For other rows, use fit.predict.")
    drawn = series[:_MOST_PANELS]
    figure, places = canvas.panels(len(drawn), 2, 3.4 if len(drawn) == 1 else 2)
    result = result.thinned(_DRAWS)
    for axes, code in zip(places, drawn, strict=True):
        own = np.flatnonzero(order.codes == code)
        own = own[np.argsort(order.times[own], kind="stable")]
        notes.append(f"Shows the last {_MOST_PAST:,} rows." * (len(own) > _MOST_PAST))
        past = columns.rows.iloc[own := own[-_MOST_PAST:]]
        x, areas = past[time].to_numpy(), np.ones(len(order.times))
        response.scatter(axes, x, own, colour(6), len(own) * len(drawn), areas, s=8, zorder=3)
        line = _fan(result, columns.data.rows.take(own), response, ())["mean"].groupby(x).mean()
        axes.plot(line, color=colour(0), linewidth=1.1, zorder=4)
        later = _later(past, order, ahead) if given is None else given[codes == code]
        notes += _draw_forecast(axes, result, later, time, response, is_given=given is not None)
        title = ", ".join(f"{name} = {past[name].iloc[0]}" for name in order.series)
        axes.set(xlabel=short(time), ylabel=short(response.label, 24))
        axes.set_title(short(title, 34), size=9)
        dated(axes)
    inputs = columns.names + columns.groups + columns.known
    held = [name for name in inputs if name not in (time, *order.series)]
    if held and given is None:
        notes.append(f"Assumes the last value, or cycle, of {short(', '.join(held))}.")
    if len(drawn) < len(series):
        notes.append(f"Shows the first {len(drawn)} of {len(series):,} series.")
    is_correlated = result.ready_made("This plot")[1].design.series
    fitted = "each row's mean, given the others" if is_correlated else "fitted mean"
    canvas.legend(figure, {fitted: colour(0), "forecast": colour(1)})
    return canvas.finished(figure, *dict.fromkeys(notes), response.note, of=result)


def _codes_of(new: pd.DataFrame, columns: Columns, order: TimeOrder) -> Array:
    """Each row's fitted series, or −1."""
    fitted, given = Source(columns.rows), Source(new)
    known, asked = [np.zeros_like(order.codes)], [np.zeros(len(new), dtype=int)]
    for name in order.series:
        old, own = fitted.categories(name), given.categories(name)
        known.append(old.codes)
        asked.append(np.append(positions_among(old.labels, own.labels), -1)[own.codes])
    codes = dict(zip(zip(*known, strict=True), order.codes, strict=True))
    return np.array([codes.get(key, -1) for key in zip(*asked, strict=True)], dtype=int)


def _clock(order: TimeOrder, is_date: bool) -> Clock:
    return Clock.of(order.times, Argument(order.time or "The row", is_date, None, False))


def _later(past: pd.DataFrame, order: TimeOrder, ahead: int | None) -> pd.DataFrame:
    """A row for each of the next steps."""
    past = past.drop_duplicates(order.time, keep="last")
    times = past[order.time]
    if ahead is None:
        ahead = int(np.clip(len(times) // 5, 3, _USUAL_AHEAD))
    steps = np.arange(whole_number("ahead", ahead, most=_MOST_AHEAD)) + 1
    clock, last = _clock(order, times.dtype.kind == "M"), times.iloc[-1]
    if clock.day is not None:
        later = [
            last + pd.DateOffset(months=round(k * clock.step), day=int(clock.day)) for k in steps
        ]
    else:
        later = last + (pd.to_timedelta(clock.step, "D") if clock.is_date else clock.step) * steps
    rows = {name: _continued(own, len(steps)) for name, own in past.items()}
    return pd.DataFrame(rows | {order.time: later})


def _continued(values: pd.Series, count: int) -> Any:
    """A column that repeats, as a month's name does, goes on so. Another keeps its last value."""
    codes = pd.factorize(values)[0]
    periods = (k for k in range(1, len(codes) // 2 + 1) if (codes[k:] == codes[:-k]).all())
    period = next(periods, 1)
    return values.array.take(np.arange(count) % period - period)


def _fan(result: Result, rows: Rows, response: Response, probs: tuple[float, ...]) -> pd.DataFrame:
    """The `mean`, and each interval's ends. Of two classes, those of the later's probability."""
    problem = result.ready_made("This plot")[0]
    classes = problem.data.layout.classes

    def columns(each: Forecast, at: Array) -> dict[str, Array]:
        table = prediction.table_with_medians(result, each, _FAN[0])
        mean = table[f"p[{classes[-1]}]"] if classes else table["mean"]
        found = {"mean": each.mean_interval(0)[0] if "median" in table else mean}
        for prob in probs:
            if classes:
                ends = problem.predictive(result.posterior.draws, rows.take(at)).mean_interval(prob)
                table["lower"], table["upper"] = ends[..., -1]
            else:
                table = each.table(prob)
            found |= {f"{end} {prob}": table[end] for end in ("lower", "upper")}
        return found

    fan, divisor = prediction.by_block(result, rows, columns), response.divisor(rows)
    return fan if divisor is None else fan.div(divisor, axis="index")


def _draw_forecast(
    axes: Any, result: Result, later: pd.DataFrame, time: str, response: Response, is_given: bool
) -> list[str]:
    """Return its notes."""
    design, is_point = result.ready_made("This plot")[1].design, expected.is_single_point(result)
    source, rows = Source(later, design.dates), result.rows(later)
    x = source.moments(time) if time in design.dates else source.numbers(time)
    fan = _fan(result, rows, response, () if is_point else _FAN).set_axis(x).dropna().sort_index()
    if not fan.index.is_unique:
        raise InputError("new has two rows of one series at one time. Name the series in by=.")
    axes.plot(fan["mean"], color=colour(1), linewidth=1.4, marker="o" * (len(fan) == 1), zorder=4)
    for prob in () if is_point else _FAN:
        ends = fan[f"lower {prob}"], fan[f"upper {prob}"]
        axes.fill_between(fan.index, *ends, color=colour(1), alpha=0.18, lw=8 * (len(fan) == 1))
    what = "the probability" if design.layout.classes else "a new observation"
    notes = ["A point fit has no fan." if is_point else f"Fan: 50, 80 and 95% for {what}."]
    if is_given and design.outcome and all(source.has(n) for n, _ in design.outcome.reads):
        divisor = response.divisor(rows)
        y = np.asarray(design.response(later)) / (1 if divisor is None else divisor)
        canvas.dots(axes, x, y, "black", len(x), s=8, zorder=5)
        notes.append("Black dots are the rows of new, which were not fitted.")
    return notes


def _fitted_rows(result: Result, data: TableSource | None) -> pd.DataFrame:
    if data is None:
        return training_rows(result)
    problem, table = result.ready_made("This plot")
    frame = read_table(data)
    rows = frame.iloc[table.design.usable(Source(frame, table.design.dates))]
    if not np.array_equal(np.asarray(table.design.response(rows)), problem.data.y):
        raise InputError("data must be the table that was fitted, with its rows in the same order.")
    return rows


def autocorrelation(
    fit: Fit,
    time: str | None = None,
    *,
    by: str | None = None,
    data: TableSource | None = None,
    lags: int | None = None,
    prob: float = 0.95,
    seed: int | None = None,
) -> Figure:
    """The correlation of `fit.residuals()` at each lag in `time`, within the series of `by`.

    Under the right model, each bar stays in the band with probability `prob`. Give the fitted
    table as `data` if the model does not read its time.
    """
    result, prob = result_of(fit), probability("prob", prob)
    order = time_order(result, rows := _fitted_rows(result, data), time, by)
    count = len(order.times)
    kept = np.lexsort([order.times, order.codes])[:_MOST_RESIDUALS]
    order = replace(order, times=order.times[kept], codes=order.codes[kept])
    found = quantile_residuals(result, kept, result.seed if seed is None else checked_seed(seed))
    codes, times, sums = order.by_cell(found.values)
    is_date = bool(order.time) and Source(rows).kind(str(order.time)) == "date"
    clock = _clock(order, is_date)
    cells = codes + 1j * (clock.steps(times) if clock.is_whole else np.arange(len(times)))
    if lags is None:
        lags = int(np.clip(np.bincount(codes).max() // 2, 1, _USUAL_LAGS))
    bars = []
    for lag in range(1, whole_number("lags", lags, most=_MOST_LAGS) + 1):
        _, *pairs = np.intersect1d(cells + 1j * lag, cells, return_indices=True)
        if len(pairs[0]) >= _LEAST_PAIRS and (each := paired_correlation(codes, sums, *pairs))[1]:
            bars.append((lag, *each))
    if not bars:
        raise InputError("Too few rows follow one another in a series. Check time= and by=.")
    at, heights, errors = np.transpose(bars)
    reach = special.ndtri((1 + prob) / 2) * errors
    figure, (axes,) = canvas.panels(height=2.8)
    axes.bar(at, 2 * reach, 1, -reach, color=GREY, alpha=0.25, linewidth=0)
    axes.bar(at, heights, 0.45, color=[colour(int(out)) for out in np.abs(heights) > reach])
    axes.axhline(0, color="black", linewidth=0.8)
    axes.locator_params(axis="x", integer=True)
    unit = f"in steps of {order.time} ({clock})" if order.time and clock.is_whole else "in rows"
    axes.set(xlabel=short(f"lag, {unit}"), ylabel="correlation of the residuals")
    notes = [
        f"Under the right model, each bar stays in the band {100 * prob:g}% of the time.",
        f"Within each {short(':'.join(order.series))}." * bool(order.series),
        "Rows at one time are added up." * order.has_ties,
        "The rows are taken in the table's order." * (order.time is None),
        f"Uses the first {len(kept):,} of {count:,} rows." * (len(kept) < count),
    ]
    return canvas.finished(figure, *notes, of=result)
